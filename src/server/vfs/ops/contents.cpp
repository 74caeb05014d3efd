// Reading, writing and committing file data, and reading symlinks.

#include <fcntl.h>
#include <sys/uio.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <vector>

#include "nfs/common/append.hpp"
#include "server/vfs/identity.hpp"
#include "server/vfs/store_state.hpp"

namespace rpcrdma::storage {
namespace {

/// Repeats pread or pwrite until all is moved or it stops. A failure after some progress shows as a
/// short count, and again as itself when the client asks for the rest.
template <typename Byte, typename SystemCall>
ErrnoOr<std::size_t> transfer(SystemCall call, int file, std::span<Byte> bytes,
                              std::uint64_t offset) {
  std::size_t done = 0;
  while (done < bytes.size()) {
    const ssize_t moved =
        call(file, bytes.data() + done, bytes.size() - done, static_cast<off_t>(offset + done));
    if (moved > 0) {
      done += static_cast<std::size_t>(moved);
    } else if (moved == 0 || done > 0) {
      break;
    } else if (errno != EINTR) {
      return last_errno();
    }
  }
  return done;
}

/// How much of a repeated append the file has already, at or after `earliest`. A crash can have cut
/// it short only at the end of the file. A caller that may not read the file learns nothing of its
/// contents: the size alone decides.
ErrnoOr<std::size_t> count_present(const ErrnoOr<SharedFd>& reader, std::uint64_t file_size,
                                   std::uint64_t earliest, std::span<const std::byte> data) {
  constexpr std::uint64_t kMostSearched = std::uint64_t{16} << 20;
  const std::uint64_t grown = file_size - std::min(file_size, earliest);
  if (!reader) {
    return grown == data.size() ? data.size() : 0;
  }
  std::vector<std::byte> tail(std::min(grown, kMostSearched));
  const auto size = transfer(::pread, (*reader)->get(), std::span(tail), earliest);
  if (!size || *size == 0) {
    return size;
  }
  if (*size < data.size()) {
    return std::memcmp(tail.data(), data.data(), *size) == 0 ? *size : 0;
  }
  return ::memmem(tail.data(), *size, data.data(), data.size()) != nullptr ? data.size() : 0;
}

/// RWF_APPEND also keeps it apart from the appends of programs on this machine.
ssize_t write_at_end(int file, const std::byte* bytes, std::size_t size, off_t /*offset*/) {
  const iovec piece{const_cast<std::byte*>(bytes), size};
  return ::pwritev2(file, &piece, 1, 0, RWF_APPEND);
}

ErrnoOr<BytesWritten> append(VerifiedHandle& target, const Address& peer, int file, nfs::Append how,
                             std::span<const std::byte> data, Durability durability) {
  const bool is_repeat = how.kind == nfs::Append::Kind::repeat;
  if (!is_repeat && how != nfs::Append::first(target.exp.write_verifier())) {
    return Errno{EXDEV};
  }
  const ErrnoOr<SharedFd> reader = is_repeat ? target.open_cached(O_RDONLY) : Errno{EACCES};
  auto written =
      target.write(peer, durability, PreOpAttributes::wanted, [&]() -> ErrnoOr<std::size_t> {
        const ErrnoOr<std::size_t> present =
            is_repeat && !data.empty()
                ? count_present(reader, target.inode.attributes.size, how.value, data)
                : 0;
        if (!present) {
          return present;
        }
        const auto added = transfer(write_at_end, file, data.subspan(*present), 0);
        return added ? *present + *added : added;
      });
  // The client must not take it for a call that did nothing, and send it again.
  return !written && written.error().number == EAGAIN ? Errno{EIO} : written;
}

}  // namespace

ErrnoOr<LinkText> FileStore::read_link(const NfsCaller& caller, HandleView file) {
  const auto target = state_->verify_handle(caller, file, Intent::read);
  if (!target) {
    return target.error();
  }
  if (target->inode.attributes.type != FileType::symlink) {
    return Errno{EINVAL};
  }
  std::string text(PATH_MAX, '\0');
  const ssize_t size = ::readlinkat(target->inode.fd(), "", text.data(), text.size());
  if (size < 0) {
    return last_errno();
  }
  text.resize(static_cast<std::size_t>(size));
  return LinkText{target->exp.seen(target->inode), std::move(text)};
}

ErrnoOr<BytesRead> FileStore::read(const NfsCaller& caller, HandleView file, std::uint64_t offset,
                                   std::span<std::byte> destination) {
  auto target = state_->verify_as_anyone(caller, file, Intent::read, Use::read);
  if (!target) {
    return target.error();
  }
  const auto opened = target->open_cached(O_RDONLY);
  if (!opened) {
    return opened.error();
  }
  offset = std::min(offset, kMaxOffset);
  destination = destination.first(std::min<std::uint64_t>(destination.size(), kMaxOffset - offset));
  // A file that one call reads whole is unlikely to be asked for again.
  if (!target->submount && target->inode.attributes.size > destination.size()) {
    if (target->pass.has_write_lease()) {
      target->cached->keep(CachedFile::Purpose::read_nowait, target->pass.descriptor());
    }
    target->exp.files().prepare_nowait_reads(*target->cached, target->inode);
  }
  const auto size = transfer(::pread, (*opened)->get(), destination, offset);
  if (!size) {
    return target->exp.record_error(size.error());
  }
  target->exp.files().note_read(*target->cached, offset, *size);
  const FileStat after = target->exp.current(target->inode);
  // Nothing read means the end, even if the file has grown since: the client must make progress.
  const bool at_end = offset + *size >= after.size || (*size == 0 && !destination.empty());
  return BytesRead{after, *size, at_end};
}

std::optional<BytesRead> FileStore::read_nowait(const NfsCaller& caller, HandleView file,
                                                std::uint64_t offset,
                                                std::span<std::byte> destination) {
  return state_->verify_handle_nowait(
      caller, file,
      [&](Export& exp, const Credentials& who, FileCache::NowaitFile& cached, const FileStat& now) {
        const bool may_read = includes(caller.open, Access::read) || cached.may_read(who, now);
        return may_read && !state_->leases.other_writer(caller, now)
                   ? exp.files().read_nowait(cached, now, offset, destination)
                   : std::nullopt;
      });
}

ErrnoOr<BytesWritten> FileStore::write(const NfsCaller& caller, HandleView file,
                                       std::uint64_t offset, std::span<const std::byte> data,
                                       Durability durability, PreOpAttributes pre_op) {
  auto target = state_->verify_as_anyone(caller, file, Intent::modify, Use::write);
  if (!target) {
    return target.error();
  }
  const std::optional<nfs::Append> at_end = nfs::Append::in(offset);
  if (!at_end && offset > kMaxOffset - data.size()) {
    return Errno{EFBIG};
  }
  const auto opened = target->open_cached(O_WRONLY);
  if (!opened) {
    return opened.error();
  }
  if (at_end) {
    return append(*target, caller.peer, (*opened)->get(), *at_end, data, durability);
  }
  return target->write(caller.peer, durability, pre_op,
                       [&] { return transfer(::pwrite, (*opened)->get(), data, offset); });
}

ErrnoOr<BytesWritten> VerifiedHandle::write(const Address& peer, Durability durability,
                                            PreOpAttributes pre_op,
                                            const Function<ErrnoOr<std::size_t>()>& work) {
  // Read the write verifier first: a flush that fails while this write runs may have lost it.
  const WriteVerifier write_verifier = exp.write_verifier();
  // Attributes that hide a client's own write mislead nobody, so its writes run side by side. Only
  // those with wcc data cannot.
  auto changing = exp.change_lock(inode, pre_op == PreOpAttributes::skipped ? &peer : nullptr);
  // The wcc data needs a new statx: older attributes would hide another client's write.
  const auto before = pre_op == PreOpAttributes::wanted && inode.refresh()
                          ? std::optional(exp.seen(inode))
                          : std::nullopt;
  const auto size = as_caller([&] { return work(); });
  if (!size) {
    return exp.record_error(size.error());
  }
  std::unique_lock observing(changing.observation_mutex());
  const FileStat after = exp.changed(inode);
  observing.unlock();
  changing.unlock();
  pass.end_change();
  if (options.sync && durability == Durability::none && exp.files().has_room_for(*cached)) {
    cached->mark_unflushed();
  } else if (options.sync) {
    if (const auto flushed = exp.flush(*cached, std::max(durability, Durability::data)); !flushed) {
      return flushed.error();
    }
    // The descriptor is shared, so another call's flush may have been told of this write's loss.
    if (exp.write_verifier() != write_verifier) {
      return Errno{EAGAIN};
    }
  }
  return BytesWritten{before, after, *size, write_verifier};
}

ErrnoOr<Committed> FileStore::commit(const NfsCaller& caller, HandleView file) {
  // No right to write is asked for: it may have been taken away since the writes were accepted.
  auto target = state_->verify_as_anyone(caller, file, Intent::read, Use::flush);
  if (!target) {
    return target.error();
  }
  if (target->inode.attributes.type != FileType::regular) {
    return Errno{target->inode.is_directory() ? EISDIR : EINVAL};
  }
  if (const auto committed = target->commit_metadata(); !committed) {
    return committed.error();
  }
  return Committed{target->exp.current(target->inode), target->exp.write_verifier()};
}

}  // namespace rpcrdma::storage
