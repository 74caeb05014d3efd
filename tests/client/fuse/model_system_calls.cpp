// The system calls of the model kernel's processes.

#include <fcntl.h>

#include <vector>

#include "model_kernel.hpp"

namespace rpcrdma::mount {
namespace {

using client::FileError;
using client::FileResult;

template <typename Value>
FileResult<void> status_of(const FileResult<Value>& outcome) {
  return outcome ? FileResult<void>() : outcome.error();
}

/// Each open file stands for a process of its own, so no other's close ends its locks.
std::uint64_t lock_owner_of(const ModelFile& file) { return file.handle + 1000; }

}  // namespace

/// O_EXCL goes as far as its LOOKUP. ENOENT means that a CREATE would follow.
AsyncResult<ModelFile> ModelKernel::open(pid_t thread, std::string name, int flags) {
  const bool exclusive = (flags & O_EXCL) != 0;
  calls_[thread] = exclusive ? SystemCall::needs_server : SystemCall::open;
  for (bool is_retry = false;; is_retry = true) {
    const auto inode = co_await walk(thread, name, exclusive || is_retry);
    FileResult<ModelFile> file = inode ? FileError{EEXIST} : inode.error();
    if (pause_before_open > Duration::zero()) {
      client::Condition never(device_.scheduler());
      co_await never.wait(nullptr, pause_before_open);
    }
    if (inode && !exclusive) {
      file = co_await open_inode(thread, **inode, flags);
    }
    if (file || file.error().number != ESTALE || is_retry) {
      co_return file;
    }
  }
}

AsyncResult<ModelFile> ModelKernel::open_inode(pid_t thread, ModelInode& inode, int flags) {
  if (checks_permission && inode.attributes_expired()) {
    const auto asked = co_await ask_size(thread, inode, 0);
    if (!asked) {
      co_return asked.error();
    }
  }
  const fuse_open_in request{.flags = static_cast<std::uint32_t>(flags)};
  const auto reply = co_await device_.call(FUSE_OPEN, inode.id, thread, bytes_of(request));
  if (!reply) {
    co_return reply.error();
  }
  const auto opened = decode<fuse_open_out>(*reply);
  if ((opened.open_flags & FOPEN_KEEP_CACHE) == 0) {
    co_await inode.invalidate();
  }
  co_return ModelFile{&inode, thread, opened.fh, flags, (opened.open_flags & FOPEN_NOFLUSH) == 0};
}

AsyncResult<void> ModelKernel::close(ModelFile file) {
  ModelInode& inode = *file.inode;
  FileResult<std::string> flushed = std::string();
  if (file.flushes) {
    co_await inode.write_dirty_pages();
    co_await inode.lock(inode.locked);
    co_await inode.block_writeback();
    inode.allow_writeback();
    inode.unlock(inode.locked);
    const fuse_flush_in request{.fh = file.handle, .lock_owner = lock_owner_of(file)};
    flushed = co_await device_.call(FUSE_FLUSH, inode.id, file.thread, bytes_of(request));
  }
  const fuse_release_in request{.fh = file.handle};
  (void)co_await device_.call(FUSE_RELEASE, inode.id, 0, bytes_of(request));
  co_return status_of(flushed);
}

AsyncResult<std::uint64_t> ModelKernel::stat_size(pid_t thread, std::string name, bool forced) {
  calls_[thread] = forced ? SystemCall::forced_stat : SystemCall::stat;
  const auto inode = co_await walk(thread, name, false);
  if (!inode) {
    co_return inode.error();
  }
  if (!forced && !(*inode)->attributes_expired()) {
    co_return std::uint64_t{(*inode)->size};
  }
  co_return co_await ask_size(thread, **inode, 0);
}

AsyncResult<std::uint64_t> ModelKernel::fstat_size(ModelFile file) {
  calls_[file.thread] = SystemCall::stat;
  if (!file.inode->attributes_expired()) {
    co_return file.inode->size;
  }
  co_return co_await ask_size(file.thread, *file.inode, 0);
}

AsyncResult<std::string> ModelKernel::read(ModelFile file, std::uint64_t offset, std::size_t size) {
  calls_[file.thread] = SystemCall::ordinary;
  if (offset + size > file.inode->size && file.inode->attributes_expired()) {
    const auto asked = co_await ask_size(file.thread, *file.inode, file.handle);
    if (!asked) {
      co_return asked.error();
    }
  }
  if ((file.flags & O_DIRECT) != 0) {
    co_return co_await read_direct(file, offset, size);
  }
  co_return co_await splice(file, offset, size);
}

/// What a short reply leaves comes from the pages, up to the size that the inode has by then.
AsyncResult<std::string> ModelKernel::read_direct(ModelFile file, std::uint64_t offset,
                                                  std::size_t size) {
  if (offset >= file.inode->size) {
    co_return std::string();
  }
  const fuse_read_in request{.fh = file.handle,
                             .offset = offset,
                             .size = static_cast<std::uint32_t>(size),
                             .read_flags = FUSE_READ_LOCKOWNER,
                             .lock_owner = lock_owner_of(file),
                             .flags = static_cast<std::uint32_t>(file.flags)};
  const auto data =
      co_await device_.call(FUSE_READ, file.inode->id, file.thread, bytes_of(request));
  if (!data) {
    co_return data;
  }
  const auto rest = co_await splice(file, offset + data->size(), size - data->size());
  if (!rest) {
    co_return rest;
  }
  co_return *data + *rest;
}

/// A reader holds no lock. It finds the page, then looks at the size, and then copies.
AsyncResult<std::string> ModelKernel::splice(ModelFile file, std::uint64_t offset,
                                             std::size_t size) {
  ModelInode& inode = *file.inode;
  std::string data;
  for (std::uint64_t at = offset; at < std::min(offset + size, inode.size);) {
    const auto page = co_await inode.read_page(at / kPage, file.handle, file.thread);
    if (!page) {
      co_return page.error();
    }
    const std::uint64_t end = std::min({offset + size, inode.size, (at / kPage + 1) * kPage});
    if (end <= at) {
      break;
    }
    co_await device_.preempt();
    data += (*page)->bytes.substr(at % kPage, end - at);
    at = end;
  }
  co_return data;
}

AsyncResult<void> ModelKernel::write(ModelFile file, std::uint64_t offset, std::string data) {
  ModelInode& inode = *file.inode;
  calls_[file.thread] = SystemCall::write;
  co_await inode.lock(inode.locked);
  offset = (file.flags & O_APPEND) != 0 ? inode.size : offset;
  FileResult<void> written;
  if ((file.flags & O_DIRECT) != 0) {
    written = co_await write_direct(file, offset, data);
  } else {
    written = co_await write_buffered(file, offset, data);
  }
  inode.unlock(inode.locked);
  co_return written;
}

AsyncResult<void> ModelKernel::send_write(ModelFile file, std::uint64_t offset, std::string data) {
  const bool direct = (file.flags & O_DIRECT) != 0;
  const fuse_write_in request{.fh = file.handle,
                              .offset = offset,
                              .size = static_cast<std::uint32_t>(data.size()),
                              .write_flags = direct ? FUSE_WRITE_LOCKOWNER : 0U,
                              .lock_owner = direct ? lock_owner_of(file) : 0,
                              .flags = static_cast<std::uint32_t>(file.flags)};
  const auto reply =
      co_await device_.call(FUSE_WRITE, file.inode->id, file.thread, bytes_of(request) + data);
  co_return status_of(reply);
}

/// The bytes go into the pages first. A page that they leave incomplete stays locked, and ends the
/// WRITE; any other can be dropped and read again before the mount has heard of them.
AsyncResult<void> ModelKernel::write_buffered(ModelFile file, std::uint64_t offset,
                                              std::string data) {
  ModelInode& inode = *file.inode;
  const std::uint64_t end = offset + data.size();
  if (offset > inode.size) {
    co_await inode.truncate_pages(inode.size);
  }
  inode.size_unstable = end > inode.size;
  inode.clears_last_page = has_iomap;
  writes_[file.thread] = {offset, data};
  FileResult<void> written;
  std::uint64_t sent = offset;
  while (written && sent < end) {
    std::vector<ModelInode::PagePtr> pages;
    std::uint64_t at = sent;
    for (bool more = true; more && at < end;) {
      const ModelInode::PagePtr page = co_await inode.lock_page(at / kPage);
      const std::size_t size = std::min<std::uint64_t>(kPage - at % kPage, end - at);
      page->bytes.replace(at % kPage, size, data, at - offset, size);
      more = page->up_to_date = page->up_to_date || size == kPage;
      if (more) {
        inode.unlock(page->locked);
      }
      pages.push_back(page);
      at += size;
    }
    const bool holds_last = !pages.back()->up_to_date;
    if (has_iomap) {
      co_await device_.preempt();
    }
    std::string in_pages;
    for (const ModelInode::PagePtr& page : pages) {
      co_await inode.await_writeback(page->index);
      in_pages += page->bytes;
    }
    const std::string chunk = has_iomap ? in_pages.substr(sent % kPage, at - sent)
                                        : data.substr(sent - offset, at - sent);
    written = co_await send_write(file, sent, chunk);
    for (const ModelInode::PagePtr& page : pages) {
      page->up_to_date = page->up_to_date && written;
    }
    if (holds_last) {
      inode.unlock(pages.back()->locked);
    }
    sent = written ? at : sent;
  }
  inode.note_write(sent > offset ? sent : 0);
  inode.size_unstable = false;
  co_return written;
}

Async<std::vector<std::byte>> ModelKernel::read_written(WrittenRange written) {
  co_await device_.preempt();
  const auto& [offset, data] = writes_.at(written.thread);
  const auto bytes =
      std::as_bytes(std::span(data))
          .subspan(written.range.begin - offset, written.range.end - written.range.begin);
  co_return std::vector(bytes.begin(), bytes.end());
}

AsyncResult<void> ModelKernel::write_direct(ModelFile file, std::uint64_t offset,
                                            std::string data) {
  ModelInode& inode = *file.inode;
  const nfs::ByteRange range{offset, offset + data.size()};
  co_await inode.invalidate(range);
  for (std::uint64_t index = offset / kPage; index * kPage < range.end; ++index) {
    co_await inode.await_writeback(index);
  }
  const bool extends = range.end > inode.size;
  const auto written = co_await send_write(file, offset, data);
  inode.note_write(written ? range.end : 0);
  if (written) {
    co_await inode.invalidate(range);
  } else if (extends) {
    (void)co_await set_size(file, inode.size);
  }
  co_return written;
}

AsyncResult<void> ModelKernel::store(ModelFile file, std::uint64_t offset, std::string data) {
  ModelInode& inode = *file.inode;
  for (std::uint64_t at = offset; at < offset + data.size();) {
    if (at - at % kPage >= inode.size) {
      co_return FileError{EFAULT};
    }
    const auto found = co_await inode.read_page(at / kPage, file.handle, file.thread);
    if (!found) {
      co_return FileError{EFAULT};
    }
    ModelInode::Page& page = **found;
    co_await inode.lock(page.locked);
    co_await inode.await_writeback(page.index);
    if (!page.dropped) {
      const std::size_t size = std::min(kPage - at % kPage, offset + data.size() - at);
      page.bytes.replace(at % kPage, size, data, at - offset, size);
      page.dirtied_by = file.handle;
      at += size;
    }
    inode.unlock(page.locked);
  }
  co_return {};
}

AsyncResult<void> ModelKernel::set_size(ModelFile file, std::uint64_t size) {
  return set_attributes(file.thread, *file.inode,
                        {.valid = FATTR_SIZE | FATTR_FH, .fh = file.handle, .size = size});
}

AsyncResult<void> ModelKernel::ftruncate(ModelFile file, std::uint64_t size) {
  calls_[file.thread] = SystemCall::truncate;
  co_await file.inode->lock(file.inode->locked);
  const auto done = co_await set_size(file, size);
  file.inode->unlock(file.inode->locked);
  co_return done;
}

AsyncResult<void> ModelKernel::lock(ModelFile file, std::uint32_t type) {
  const fuse_lk_in request{
      .fh = file.handle,
      .owner = lock_owner_of(file),
      .lk = {.end = INT64_MAX, .type = type, .pid = static_cast<std::uint32_t>(file.thread)}};
  const auto reply =
      co_await device_.call(FUSE_SETLKW, file.inode->id, file.thread, bytes_of(request));
  co_return status_of(reply);
}

AsyncResult<void> ModelKernel::syncfs(pid_t thread) {
  const fuse_syncfs_in request{};
  const auto reply = co_await device_.call(FUSE_SYNCFS, FUSE_ROOT_ID, thread, bytes_of(request));
  co_return status_of(reply);
}

}  // namespace rpcrdma::mount
