// Reading, writing and committing file data, and reading symlinks.

#include <fcntl.h>

#include <algorithm>
#include <climits>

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
  if (offset > kMaxOffset - data.size()) {
    return Errno{EFBIG};
  }
  const auto opened = target->open_cached(O_WRONLY);
  if (!opened) {
    return opened.error();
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
