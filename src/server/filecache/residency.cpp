#include "server/filecache/residency.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

namespace rpcrdma::storage {
namespace {

bool is_in_page_cache(std::byte* mapped, std::size_t size) {
  const auto page = static_cast<std::size_t>(::getpagesize());
  std::vector<unsigned char> pages((size + page - 1) / page);
  return ::mincore(mapped, size, pages.data()) == 0 &&
         std::ranges::all_of(pages, [](unsigned state) { return state % 2 == 1; });
}

}  // namespace

Residency Residency::everything() {
  Residency all;
  all.is_everything_ = true;
  return all;
}

Residency Residency::examine(int descriptor, std::uint64_t file_size) {
  Residency found;
  const std::size_t parts = (file_size + kPartSize - 1) / kPartSize;
  const std::size_t past_end = parts * kPartSize;
  void* const view = ::mmap(nullptr, past_end + 1, PROT_NONE, MAP_SHARED, descriptor, 0);
  if (view == MAP_FAILED) {
    return found;
  }
  found.file_size_ = file_size;
  found.parts_.resize(parts);
  std::size_t cached_run = kPartsAhead;  // Read-ahead stops at the end of the file.
  for (std::size_t part = parts; part-- > 0;) {
    const std::uint64_t offset = std::uint64_t{part} * kPartSize;
    const std::size_t size = std::min<std::uint64_t>(kPartSize, file_size - offset);
    std::byte* const start = static_cast<std::byte*>(view) + offset;
    // One page is enough to rule out most parts of a cold file.
    cached_run = is_in_page_cache(start, 1) && is_in_page_cache(start, size) ? cached_run + 1 : 0;
    found.parts_[part] = cached_run > kPartsAhead;
  }
  // To a thread that neither owns the file nor may write it, mincore says that every page is there.
  if (is_in_page_cache(static_cast<std::byte*>(view) + past_end, 1)) {
    found = {};
  }
  ::munmap(view, past_end + 1);
  return found;
}

bool Residency::covers(std::uint64_t offset, std::size_t length, std::uint64_t file_size) const {
  if (is_everything_ || file_size > file_size_) {
    return is_everything_;
  }
  for (std::size_t part = offset / kPartSize; part <= (offset + length - 1) / kPartSize; ++part) {
    if (part >= parts_.size() || !parts_[part]) {
      return false;
    }
  }
  return true;
}

}  // namespace rpcrdma::storage
