#include "client/journal/arena.hpp"

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "client/core/random.hpp"
#include "support/errors.hpp"
#include "support/invariant.hpp"

namespace rpcrdma::client {
namespace {

constexpr std::uint64_t kArenaMagic = 0x616e'6572'6163'7072;

/// A multiple of every page size.
constexpr std::uint64_t kRangeAlignment = 65536;
constexpr std::uint64_t kRangeStride =
    (CellPool::kRangeSize / kRangeAlignment + 1) * kRangeAlignment;

/// The file is sparse, but RLIMIT_FSIZE counts its holes too.
constexpr rlim_t kLeastFileSizeLimit = rlim_t{1} << 30;

CellPool::Placement placement_of(int file, unsigned pool, bool is_registered) {
  constexpr unsigned kPools = 3;
  return {file, kRangeAlignment + pool * kRangeStride, kPools * kRangeStride, is_registered};
}

bool write_header(int file, const ArenaHeader& header) {
  return ::pwrite(file, &header, sizeof header, 0) == sizeof header;
}

Buffer buffer_of(const std::shared_ptr<CellPool>& pool, CellPool::Cell cell, std::size_t size) {
  return Buffer::wrap({cell.bytes, size}, [pool, cell] { pool->give(cell); });
}

}  // namespace

Result<UniqueFd> create_arena() {
  rlimit file_size{};
  ::getrlimit(RLIMIT_FSIZE, &file_size);
  file_size.rlim_cur = file_size.rlim_max;
  if (::setrlimit(RLIMIT_FSIZE, &file_size) != 0 || file_size.rlim_cur < kLeastFileSizeLimit) {
    return Error{ErrorCode::system, EFBIG,
                 "a mount needs a limit on file sizes of at least 1 GiB; raise `ulimit -Hf`"};
  }
  UniqueFd file(::memfd_create("rpcrdma-arena", MFD_CLOEXEC));
  std::mt19937_64 random = seeded_at_random();
  if (!file || !write_header(file.get(), {kArenaMagic, kArenaLayout, 0, random(), random()})) {
    return errno_error(errno, "cannot make the mount's shared memory");
  }
  return file;
}

Result<ArenaHeader> check_arena(int file) {
  ArenaHeader header;
  if (::pread(file, &header, sizeof header, 0) != sizeof header || header.magic != kArenaMagic) {
    return invalid_argument("it was given no mount's shared memory");
  }
  if (header.layout != kArenaLayout) {
    return invalid_argument(
        fmt::format("the mount's state has layout {}, and this program reads layout {}; unmount, "
                    "and mount again",
                    header.layout, kArenaLayout));
  }
  return header;
}

Arena::Arena(Scheduler& scheduler, int file)
    : header_(*check_arena(file)),
      records_(placement_of(file, 0, false)),
      small_(std::make_shared<CellPool>(placement_of(file, 1, false))),
      large_(std::make_shared<CellPool>(placement_of(file, 2, true))),
      trim_timer_(scheduler) {
  ++header_.workers;
  invariant(write_header(file, header_), "the arena's header can be rewritten");
  (void)small_->map_existing();
  (void)large_->map_existing();
}

Buffer Arena::allocate(std::size_t size) {
  if (size == 0) {
    return {};
  }
  note_use();
  const std::shared_ptr<CellPool>& pool = size < kLeastRegistered ? small_ : large_;
  return buffer_of(pool, pool->take(size), size);
}

std::optional<std::uint64_t> Arena::location_of(const Buffer& data) const {
  const std::optional<std::uint64_t> location = large_->location_of(data.data());
  return location ? location : small_->location_of(data.data());
}

Buffer Arena::adopt(std::uint64_t location, std::size_t size) {
  for (const std::shared_ptr<CellPool>& pool : {large_, small_}) {
    if (const auto found = pool->find(location, size)) {
      const auto [cell, bytes] = *found;
      Buffer& whole = adopted_[cell.bytes];
      if (whole.empty()) {
        whole = buffer_of(pool, cell, CellPool::size_of(cell));
      }
      return whole.slice(static_cast<std::size_t>(bytes - cell.bytes), size);
    }
  }
  return {};
}

void Arena::end_adoption() {
  for (CellPool* const pool : {small_.get(), large_.get()}) {
    pool->keep_only([this](const std::byte* cell) { return adopted_.contains(cell); });
  }
  adopted_.clear();
  note_use();
}

void Arena::note_use() {
  if (!trim_timer_.armed()) {
    trim_timer_.start(kTrimPeriod, [this] { trim(); });
  }
}

void Arena::trim() {
  bool may_free_more = false;
  for (CellPool* const pool : {&records_, small_.get(), large_.get()}) {
    may_free_more |= pool->trim();
  }
  if (may_free_more) {
    note_use();
  }
}

}  // namespace rpcrdma::client
