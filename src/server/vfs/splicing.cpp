#include "server/vfs/splicing.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>

#include "support/descriptor_shares.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::storage {
namespace {

/// Below this, making a pipe costs about as much as the copies.
constexpr std::size_t kLeastSpliced = std::size_t{128} << 10;

/// The default of `fs.pipe-max-size`.
constexpr std::size_t kLargestPipe = std::size_t{1} << 20;

std::atomic<std::size_t> open_pipes;

/// A pipe holds one page in each of its slots.
std::size_t pipe_size_for(std::uint64_t offset, std::size_t size) {
  return offset % static_cast<std::size_t>(::getpagesize()) + size;
}

/// The reading end of a pipe, and its place among those that may be open.
struct CountedPipe {
  CountedPipe() : others(open_pipes++) {}
  CountedPipe(const CountedPipe&) = delete;
  CountedPipe& operator=(const CountedPipe&) = delete;
  ~CountedPipe() { --open_pipes; }

  const std::size_t others;
  UniqueFd end;
};

}  // namespace

std::size_t size_to_splice(const FileStat& file, std::uint64_t offset, std::size_t count) {
  const std::size_t size = std::min<std::uint64_t>(count, file.size - std::min(offset, file.size));
  const bool is_worth_it =
      size >= kLeastSpliced && pipe_size_for(offset, size) <= kLargestPipe && file.is_settled();
  return is_worth_it ? size : 0;
}

Buffer splice_to_pipe(int file, std::uint64_t offset, std::size_t size) {
  // The descriptors come from the share of running calls, a sixteenth.
  static const std::size_t most = std::min(kMaxPipes, descriptor_shares().all / 128);
  auto pipe = std::make_unique<CountedPipe>();
  std::array<int, 2> ends{};
  if (pipe->others >= most || ::pipe2(ends.data(), O_NONBLOCK | O_CLOEXEC) != 0) {
    return {};
  }
  pipe->end.reset(ends[0]);
  const UniqueFd inlet(ends[1]);
  if (::fcntl(inlet.get(), F_SETPIPE_SZ, static_cast<int>(pipe_size_for(offset, size))) < 0) {
    return {};
  }
  auto position = static_cast<off64_t>(offset);
  for (std::size_t left = size; left > 0;) {
    const ssize_t moved = ::splice(file, &position, inlet.get(), nullptr, left, SPLICE_F_NONBLOCK);
    if (moved <= 0) {
      return {};
    }
    left -= static_cast<std::size_t>(moved);
  }
  return Buffer::in_pipe(ends[0], size, [kept = std::move(pipe)] {});
}

}  // namespace rpcrdma::storage
