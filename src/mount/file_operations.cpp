// Operations on an open regular file.
//
// The kernel's write-back cache stays off, since it would hide other clients' changes. So every
// write(2) comes here, and the client's own write-behind answers it.

#include <fcntl.h>

#include <string>

#include "mount/operations.hpp"
#include "mount/request.hpp"
#include "support/invariant.hpp"

namespace rpcrdma::mount {
namespace {

using client::Caller;
using client::OpenFilePtr;

/// The kernel's __FMODE_EXEC: the file is being opened by execve(2).
constexpr int kOpenToExecute = 040;

/// Keeps the file if the kernel took the reply, and otherwise no release will come for it.
void lend_file(Shared& shared, int reply_status, std::uint64_t handle, OpenFilePtr file) {
  if (reply_status == 0) {
    shared.ledger.files.emplace(handle, std::move(file));
  } else {
    shared.files.release(std::move(file));
  }
}

Async<void> open_file(Request request, fuse_file_info info) {
  const Caller caller = request.caller();
  const client::Rights wanted =
      (info.flags & kOpenToExecute) != 0 ? client::kMayExecute : client::rights_to_open(info.flags);
  const bool is_last_try = request.take_stale_mark();
  auto file = co_await request.files().open(caller, *request.node, wanted);
  if (!file) {
    co_return request.reply_status(file);
  }
  // Faults, write-back, splices and appends go by the kernel's size and never ask for a newer one.
  // The reply to an open cannot carry it, but ESTALE has the kernel look the file up and try again.
  if (!is_last_try && !request.shared.ledger.knows_size(*request.node)) {
    request.files().release(std::move(*file));
    co_return request.reply_error(ESTALE);
  }
  if ((*file)->unchanged) {
    info.keep_cache = 1;
  } else {
    request.expire_attributes();
  }
  // Closing any descriptor of a file ends its process's fcntl locks, and only a flush tells of
  // that.
  info.noflush = (*file)->writable || request.shared.server_locks.posix ? 0 : 1;
  info.fh = ++request.shared.ledger.last_handle;
  lend_file(request.shared, fuse_reply_open(request.finish(), &info), info.fh, *file);
}

Async<void> create_file(Request request, std::string name, mode_t mode, fuse_file_info info) {
  const Caller caller = request.caller();
  const auto file =
      co_await request.files().create(caller, *request.node, name, mode & ALLPERMS, info.flags);
  if (!file) {
    co_return request.reply_status(file);
  }
  info.fh = ++request.shared.ledger.last_handle;
  const fuse_entry_param entry = request.entry(name, *(*file)->node);
  const int status = fuse_reply_create(request.finish(), &entry, &info);
  if (status == 0) {
    request.shared.ledger.lend((*file)->node);
  }
  lend_file(request.shared, status, info.fh, *file);
}

Async<void> read_file(Request request, std::uint64_t offset, std::size_t size,
                      fuse_file_info info) {
  const OpenFilePtr file = request.file(info);
  request.set_wait((info.flags & O_DIRECT) != 0 ? Wait::direct : Wait::page);
  const auto data = co_await request.files().read(request.interruption(), *file, offset, size);
  if (!data) {
    co_return request.reply_status(data);
  }
  fuse_reply_buf(request.finish(), reinterpret_cast<const char*>(data->data()), data->size());
}

/// `data` lies in `received`. If it nearly fills that, it is not copied.
Buffer keep(Buffer& received, std::span<const std::byte> data) {
  if (data.size() < received.size() - received.size() / 8) {
    return Buffer::copy_of(data);
  }
  const auto offset = static_cast<std::size_t>(data.data() - received.data());
  invariant(offset <= received.size() - data.size(), "libfuse passes a write's data in place");
  return std::exchange(received, {}).slice(offset, data.size());
}

Async<void> write_file(Request request, std::uint64_t offset, Buffer data, fuse_file_info info) {
  const OpenFilePtr file = request.file(info);
  const std::size_t size = data.size();
  auto stability = client::Stability::unstable;
  if (info.writepage != 0) {
    request.set_wait(Wait::nobody);
  } else if (const auto earlier = client::FileSystem::check_earlier_writes(*file); !earlier) {
    co_return request.reply_status(earlier);
  } else if ((info.flags & O_DIRECT) != 0) {
    request.set_wait(Wait::direct);
    stability = client::Stability::stable;
  } else if ((info.flags & O_DSYNC) != 0 || request.shared.synchronous) {
    stability = client::Stability::stable;
  }
  client::FileSystem& files = request.files();
  client::Outcome<void> written;
  if (info.writepage == 0 && (info.flags & O_APPEND) != 0) {
    // The kernel's offset is the size that it last saw, which may be from before the open.
    written = co_await files.append(request.interruption(), *file, std::move(data), stability);
  } else {
    written =
        co_await files.write(request.interruption(), *file, offset, std::move(data), stability);
  }
  if (!written) {
    co_return request.reply_status(written);
  }
  if ((request.node->cache.get().mode & (S_ISUID | S_ISGID)) != 0) {
    request.expire_attributes();  // The server will clear those bits.
  }
  request.shared.ledger.note_write(*request.node, offset + size);
  fuse_reply_write(request.finish(), size);
}

Async<void> sync_file(Request request, fuse_file_info info) {
  const OpenFilePtr file = request.file(info);
  const auto synced = co_await request.files().sync(request.interruption(), *file);
  request.reply_status(synced);
}

Async<void> flush_file(Request request, fuse_file_info info) {
  const OpenFilePtr file = request.file(info);
  client::Outcome<void> outcome;
  if (const auto& locks = request.node->locks) {
    outcome = co_await locks->release(request.interruption(), info.lock_owner);
  }
  if (outcome && file->writable) {
    outcome = co_await client::FileSystem::flush(request.interruption(), *file);
  }
  request.reply_status(outcome);
}

/// Comes with every close(2), even of a copy that a child inherited.
void flush(fuse_req_t raw, fuse_ino_t id, fuse_file_info* info) {
  if (const OpenFilePtr& file = Shared::of(raw).ledger.files.at(info->fh);
      file->writable || file->node->locks) {
    start(raw, id, flush_file, *info);
  } else {
    fuse_reply_err(raw, 0);
  }
}

void release(fuse_req_t raw, fuse_ino_t /*id*/, fuse_file_info* info) {
  Shared& shared = Shared::of(raw);
  if (auto lent = shared.ledger.files.extract(info->fh)) {
    lent.mapped()->note_open_complete();
    shared.files.release(std::move(lent.mapped()));
  }
  fuse_reply_err(raw, 0);
}

}  // namespace

void add_file_operations(fuse_lowlevel_ops& operations) {
  operations.open = [](fuse_req_t raw, fuse_ino_t id, fuse_file_info* info) {
    start(raw, id, open_file, *info);
  };
  operations.create = [](fuse_req_t raw, fuse_ino_t id, const char* name, mode_t mode,
                         fuse_file_info* info) { start(raw, id, create_file, name, mode, *info); };
  operations.read = [](fuse_req_t raw, fuse_ino_t id, std::size_t size, off_t offset,
                       fuse_file_info* info) {
    start(raw, id, read_file, static_cast<std::uint64_t>(offset), size, *info);
  };
  operations.write = [](fuse_req_t raw, fuse_ino_t id, const char* data, std::size_t size,
                        off_t offset, fuse_file_info* info) {
    start(raw, id, write_file, static_cast<std::uint64_t>(offset),
          keep(Shared::of(raw).received, std::as_bytes(std::span(data, size))), *info);
  };
  operations.fsync = [](fuse_req_t raw, fuse_ino_t id, int /*data_only*/, fuse_file_info* info) {
    start(raw, id, sync_file, *info);
  };
  operations.flush = flush;
  operations.release = release;
}

}  // namespace rpcrdma::mount
