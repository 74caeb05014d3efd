// Reading, writing and committing what a file holds.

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
Outcome<std::size_t> transfer(SystemCall call, int file, std::span<Byte> bytes,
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

Outcome<LinkText> FileStore::read_link(const Caller& caller, HandleView file) {
  const auto target = state_->reach(caller, file, Intent::look);
  if (!target) {
    return target.error();
  }
  if (target->node.attributes.type != FileType::symlink) {
    return Errno{EINVAL};
  }
  std::string text(PATH_MAX, '\0');
  const ssize_t size = ::readlinkat(target->node.fd(), "", text.data(), text.size());
  if (size < 0) {
    return last_errno();
  }
  text.resize(static_cast<std::size_t>(size));
  return LinkText{target->volume.seen(target->node), std::move(text)};
}

Outcome<BytesRead> FileStore::read(const Caller& caller, HandleView file, std::uint64_t offset,
                                   std::span<std::byte> destination) {
  auto target = state_->reach(caller, file, Intent::look);
  if (!target) {
    return target.error();
  }
  const auto opened = target->share(O_RDONLY);
  if (!opened) {
    return opened.error();
  }
  offset = std::min(offset, kMaxOffset);
  destination = destination.first(std::min<std::uint64_t>(destination.size(), kMaxOffset - offset));
  // A file that one call reads whole is unlikely to be asked for again.
  if (!target->branch && target->node.attributes.size > destination.size()) {
    target->volume.hot_files().keep_for(target->who, target->id, target->node);
  }
  const auto size = transfer(::pread, (*opened)->descriptor.get(), destination, offset);
  if (!size) {
    return target->volume.noted(size.error());
  }
  const Attributes after = target->volume.current(target->node);
  // Nothing read means the end, even if the file has grown since: the client must make progress.
  const bool at_end = offset + *size >= after.size || (*size == 0 && !destination.empty());
  return BytesRead{after, *size, at_end};
}

std::optional<BytesRead> FileStore::read_at_once(const Caller& caller, HandleView file,
                                                 std::uint64_t offset,
                                                 std::span<std::byte> destination) {
  return state_->glance(
      caller, file, [&](Volume& volume, const Credentials& who, const FileId& id) {
        std::optional<BytesRead> read = volume.hot_files().read(who, id, offset, destination);
        if (read) {
          read->attributes = volume.seen(read->attributes);
        }
        return read;
      });
}

Outcome<BytesWritten> FileStore::write(const Caller& caller, HandleView file, std::uint64_t offset,
                                       std::span<const std::byte> data, Durability durability,
                                       PriorAttributes prior) {
  auto target = state_->reach(caller, file, Intent::change);
  if (!target) {
    return target.error();
  }
  if (offset > kMaxOffset - data.size()) {
    return Errno{EFBIG};
  }
  const auto opened = target->share(O_WRONLY);
  if (!opened) {
    return opened.error();
  }
  return target->write(**opened, durability, prior, [&] {
    return transfer(::pwrite, (*opened)->descriptor.get(), data, offset);
  });
}

Outcome<BytesWritten> Target::write(OpenFile& file, Durability durability, PriorAttributes prior,
                                    const Function<Outcome<std::size_t>()>& work) {
  // Read first: a flush that fails while this write runs may have lost it.
  const WriteEpoch epoch = volume.epoch();
  std::unique_lock changing(volume.change_mutex(node));
  // Old attributes must not stand in for these: they would hide another client's write.
  const auto before = prior == PriorAttributes::wanted && node.refresh()
                          ? std::optional(volume.seen(node))
                          : std::nullopt;
  const auto size = act_as(who, [&] { return work(); });
  if (!size) {
    return volume.noted(size.error());
  }
  const Attributes after = volume.changed(node);
  changing.unlock();
  if (options.sync && durability == Durability::none) {
    file.unflushed = true;
  } else if (options.sync) {
    if (const auto flushed = volume.flush(file, durability); !flushed) {
      return flushed.error();
    }
    // The descriptor is shared, so another call's flush may have been told of this write's loss.
    if (volume.epoch() != epoch) {
      return Errno{EAGAIN};
    }
  }
  return BytesWritten{before, after, *size, epoch};
}

Outcome<Committed> FileStore::commit(const Caller& caller, HandleView file) {
  // No right to write is asked for: it may have been taken away since the writes were accepted.
  auto target = state_->reach(caller, file, Intent::look);
  if (!target) {
    return target.error();
  }
  if (target->node.attributes.type != FileType::regular) {
    return Errno{target->node.is_directory() ? EISDIR : EINVAL};
  }
  if (const auto settled = target->settle(target->node); !settled) {
    return settled.error();
  }
  return Committed{target->volume.current(target->node), target->volume.epoch()};
}

}  // namespace rpcrdma::storage
