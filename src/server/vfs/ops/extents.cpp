// Finding, making and copying ranges of a file, with no data passing through the caller.

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <vector>

#include "server/vfs/identity.hpp"
#include "server/vfs/store_state.hpp"

namespace rpcrdma::storage {
namespace {

/// The most that one COPY moves, which bounds how long it holds a worker and the file's lock.
constexpr std::uint64_t kMaxCopy = std::uint64_t{32} << 20;
constexpr std::size_t kCopyPiece = std::size_t{256} << 10;

bool fits_in_a_file(std::uint64_t offset, std::uint64_t length) {
  return offset <= kMaxOffset && length <= kMaxOffset - offset;
}

/// Both files of a copy, each open as its own export allows.
struct CopyEnds {
  VerifiedHandle from;
  VerifiedHandle to;
  SharedFd source;
  SharedFd sink;
  std::uint64_t length = 0;
};

ErrnoOr<CopyEnds> verify_copy_ends(FileStore::State& state, const CopyRange& range) {
  auto to = state.verify_handle(range.to.caller, range.to.file, Intent::modify, Use::write);
  // The source's export has workers of its own, and may be hung.
  if (to && state.in_different_exports(range.from.file, range.to.file)) {
    return Errno{EXDEV};
  }
  auto from = to ? state.verify_handle(range.from.caller, range.from.file, Intent::read, Use::read)
                 : to.error();
  auto source = from ? from->open_cached(O_RDONLY) : from.error();
  auto sink = source ? to->open_cached(O_WRONLY) : source.error();
  if (!sink) {
    return sink.error();
  }
  const std::uint64_t size = from->inode.attributes.size;
  if (range.from.offset > size) {
    return Errno{EINVAL};
  }
  const std::uint64_t length = range.length == 0 ? size - range.from.offset : range.length;
  if (!fits_in_a_file(range.from.offset, length)) {
    return Errno{EINVAL};
  }
  if (!fits_in_a_file(range.to.offset, length)) {
    return Errno{EFBIG};
  }
  const bool overlap =
      range.from.offset < range.to.offset + length && range.to.offset < range.from.offset + length;
  if (overlap && from->inode.same_file(to->inode)) {
    return Errno{EINVAL};
  }
  return CopyEnds{std::move(*from), std::move(*to), std::move(*source), std::move(*sink), length};
}

/// Returns 0 at the end of the source.
ssize_t copy_piece(int source, off_t from, int sink, off_t to, std::size_t length) {
  const ssize_t copied = ::copy_file_range(source, &from, sink, &to, length, 0);
  if (copied >= 0 || (errno != EXDEV && errno != EOPNOTSUPP)) {
    return copied;
  }
  std::vector<std::byte> piece(std::min(length, kCopyPiece));
  const ssize_t got = ::pread(source, piece.data(), piece.size(), from);
  return got <= 0 ? got : ::pwrite(sink, piece.data(), static_cast<std::size_t>(got), to);
}

}  // namespace

ErrnoOr<SeekResult> FileStore::seek(const NfsCaller& caller, HandleView file, std::uint64_t offset,
                                    Extent wanted) {
  auto target = state_->verify_handle(caller, file, Intent::read, Use::read);
  const auto opened = target ? target->open_cached(O_RDONLY) : target.error();
  if (!opened) {
    return opened.error();
  }
  // The descriptor is shared, but nothing else uses its position.
  const off_t found = ::lseek((*opened)->get(), static_cast<off_t>(std::min(offset, kMaxOffset)),
                              wanted == Extent::data ? SEEK_DATA : SEEK_HOLE);
  if (found < 0) {
    return last_errno();
  }
  const auto at = static_cast<std::uint64_t>(found);
  return SeekResult{at, at >= target->inode.attributes.size};
}

ErrnoOr<FileStat> FileStore::make_extent(const NfsCaller& caller, HandleView file,
                                         std::uint64_t offset, std::uint64_t length,
                                         Extent wanted) {
  auto target = state_->verify_handle(caller, file, Intent::modify, Use::write);
  const auto opened = target ? target->open_cached(O_WRONLY) : target.error();
  if (!opened) {
    return opened.error();
  }
  if (!fits_in_a_file(offset, length)) {
    return Errno{EFBIG};
  }
  const int mode = wanted == Extent::data ? 0 : FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
  const auto made = target->change([&] {
    return checked(::fallocate((*opened)->get(), mode, static_cast<off_t>(offset),
                               static_cast<off_t>(length)));
  });
  return made ? ErrnoOr<FileStat>(made->after) : made.error();
}

ErrnoOr<BytesWritten> FileStore::copy(const CopyRange& range) {
  auto ends = verify_copy_ends(*state_, range);
  if (!ends) {
    return ends.error();
  }
  const auto copy_all = [&]() -> ErrnoOr<std::size_t> {
    const std::size_t length = std::min(ends->length, kMaxCopy);
    std::size_t done = 0;
    while (done < length) {
      const ssize_t copied =
          copy_piece(ends->source->get(), static_cast<off_t>(range.from.offset + done),
                     ends->sink->get(), static_cast<off_t>(range.to.offset + done), length - done);
      if (copied <= 0) {
        return copied == 0 || done > 0 ? ErrnoOr<std::size_t>(done) : last_errno();
      }
      done += static_cast<std::size_t>(copied);
    }
    return done;
  };
  return ends->to.write(range.to.caller.peer, Durability::none, PreOpAttributes::skipped, copy_all);
}

ErrnoOr<FileStat> FileStore::clone(const CopyRange& range) {
  auto ends = verify_copy_ends(*state_, range);
  if (!ends) {
    return ends.error();
  }
  file_clone_range wanted{.src_fd = ends->source->get(),
                          .src_offset = range.from.offset,
                          .src_length = range.length,
                          .dest_offset = range.to.offset};
  const auto cloned =
      ends->to.change([&] { return checked(::ioctl(ends->sink->get(), FICLONERANGE, &wanted)); });
  return cloned ? ErrnoOr<FileStat>(cloned->after) : cloned.error();
}

}  // namespace rpcrdma::storage
