#include "server/filecache/residency.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <span>

#include "server/vfs/inode.hpp"

namespace rpcrdma::storage {
namespace {

constexpr std::size_t kPagesPerWord = 64;

std::size_t page_size() {
  static const auto size = static_cast<std::size_t>(::getpagesize());
  return size;
}

bool is_cached(unsigned char state) { return state % 2 == 1; }

/// What mincore says of each page. If it fails, none is cached.
std::vector<unsigned char> page_states(std::byte* mapped, std::size_t size) {
  std::vector<unsigned char> pages((size + page_size() - 1) / page_size());
  if (::mincore(mapped, size, pages.data()) != 0) {
    std::ranges::fill(pages, 0);
  }
  return pages;
}

bool is_in_page_cache(std::byte* mapped, std::size_t size) {
  return std::ranges::all_of(page_states(mapped, size), is_cached);
}

/// A read can start the window after the one that it is in, so it reaches up to two windows ahead.
std::size_t parts_ahead_for(int descriptor) {
  struct stat file{};
  if (::fstat(descriptor, &file) != 0) {
    return Residency::kPartsAhead;
  }
  for (const char* disk : {".", ".."}) {  // A partition has its disk's queue.
    const std::string path = fmt::format("/sys/dev/block/{}:{}/{}/queue/read_ahead_kb",
                                         major(file.st_dev), minor(file.st_dev), disk);
    const auto text = read_whole_file(AT_FDCWD, path.c_str(), 32);
    if (std::size_t kibibytes = 0;
        text &&
        std::from_chars(text->data(), text->data() + text->size(), kibibytes).ec == std::errc()) {
      return 2 * kibibytes * 1024 / Residency::kPartSize + 1;
    }
  }
  return Residency::kPartsAhead;
}

}  // namespace

Residency Residency::everything() {
  Residency all;
  all.is_everything_ = true;
  return all;
}

Residency Residency::examine(int descriptor, std::uint64_t file_size, const Residency* earlier) {
  Residency found;
  const std::size_t parts = (file_size + kPartSize - 1) / kPartSize;
  const std::size_t past_end = parts * kPartSize;
  void* const view = ::mmap(nullptr, past_end + 1, PROT_NONE, MAP_SHARED, descriptor, 0);
  if (view == MAP_FAILED) {
    return found;
  }
  found.file_size_ = file_size;
  found.parts_.resize(parts);
  const std::size_t ahead = parts > 1 ? parts_ahead_for(descriptor) : 0;
  std::size_t cached_run = ahead;  // Read-ahead stops at the end of the file.
  for (std::size_t part = parts; part-- > 0;) {
    const std::uint64_t offset = std::uint64_t{part} * kPartSize;
    const std::size_t size = std::min<std::uint64_t>(kPartSize, file_size - offset);
    std::byte* const start = static_cast<std::byte*>(view) + offset;
    // One page is enough to rule out most parts of a cold file.
    cached_run = is_in_page_cache(start, 1) && is_in_page_cache(start, size) ? cached_run + 1 : 0;
    found.parts_[part] = cached_run > ahead;
  }
  if (std::ranges::count(found.parts_, false) > 0) {
    found.pages_read_ = decltype(pages_read_)(past_end / page_size() / kPagesPerWord);
    if (earlier != nullptr) {
      found.carry_over(*earlier, static_cast<std::byte*>(view));
    }
  }
  // To a thread that neither owns the file nor may write it, mincore says that every page is there.
  if (is_in_page_cache(static_cast<std::byte*>(view) + past_end, 1)) {
    found = {};
  }
  ::munmap(view, past_end + 1);
  return found;
}

void Residency::carry_over(const Residency& earlier, std::byte* view) {
  const std::size_t pages = kPartSize / page_size();
  const std::size_t words = pages / kPagesPerWord;
  const std::size_t known = std::min(parts_.size(), earlier.pages_read_.size() / words);
  for (std::size_t part = 0; part < known; ++part) {
    const auto read = std::span(earlier.pages_read_).subspan(part * words, words);
    if (parts_[part] || std::ranges::all_of(read, [](const auto& word) { return word == 0; })) {
      continue;
    }
    const std::vector<unsigned char> states = page_states(view + part * kPartSize, kPartSize);
    for (std::size_t page = part * pages; page < (part + 1) * pages; ++page) {
      if (is_cached(states[page % pages]) && earlier.was_read(page)) {
        mark_read(page);
      }
    }
  }
}

bool Residency::was_read(std::size_t page) const {
  return page / kPagesPerWord < pages_read_.size() &&
         (pages_read_[page / kPagesPerWord] >> page % kPagesPerWord) % 2 == 1;
}

void Residency::mark_read(std::size_t page) const {
  if (page / kPagesPerWord < pages_read_.size() && !was_read(page)) {
    pages_read_[page / kPagesPerWord] |= std::uint64_t{1} << page % kPagesPerWord;
  }
}

void Residency::note_read(std::uint64_t offset, std::size_t length) const {
  for (std::size_t page = offset / page_size(); length > 0 && page * page_size() < offset + length;
       ++page) {
    mark_read(page);
  }
}

bool Residency::covers(std::uint64_t offset, std::size_t length, std::uint64_t file_size) const {
  if (is_everything_ || file_size > file_size_) {
    return is_everything_;
  }
  for (std::size_t page = offset / page_size(); page * page_size() < offset + length; ++page) {
    const std::size_t part = page * page_size() / kPartSize;
    if (part >= parts_.size() || !(parts_[part] || was_read(page))) {
      return false;
    }
  }
  return true;
}

}  // namespace rpcrdma::storage
