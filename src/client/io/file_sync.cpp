#include "client/io/file_sync.hpp"

#include <cstdint>
#include <utility>

namespace rpcrdma::client {
namespace {

/// Fails if there has been a writeback error since `told` was last updated, and updates it.
FileResult<void> report_writeback_error(Inode& inode, std::uint64_t& told) {
  const WritebackErrors errors = inode.writeback_errors();
  if (std::exchange(told, errors.count) == errors.count) {
    return {};
  }
  inode.writes->mark_errors_seen();
  return FileError{errors.latest};
}

}  // namespace

FileResult<void> check_writeback_error(OpenFile& file) {
  return report_writeback_error(*file.inode, file.errors_seen_by_write);
}

AsyncResult<void> await_written(Interruption* interruption, OpenFile& file) {
  FileResult<void> sent;
  if (file.inode->writes) {
    sent = co_await file.inode->writes->flush(interruption, Stability::unstable);
  }
  co_return sent ? check_writeback_error(file) : sent;
}

AsyncResult<void> fsync_file(Interruption* interruption, OpenFile& file) {
  const FileResult<void> stable = co_await file.inode->make_stable(interruption);
  if (!stable) {
    co_return stable;
  }
  file.errors_seen_by_write = file.errors_ignored_by_close = file.inode->writeback_errors().count;
  const FileResult<void> written = report_writeback_error(*file.inode, file.errors_seen_by_fsync);
  co_return file.lost_lock ? FileError{EIO} : written;
}

AsyncResult<void> flush_on_close(Interruption* interruption, OpenFile& file) {
  file.inode->creator.reset();
  const FileResult<void> stable = co_await file.inode->make_stable(interruption);
  const WritebackErrors errors = file.inode->writeback_errors();
  if (stable && errors.count != file.errors_ignored_by_close) {
    co_return FileError{errors.latest};
  }
  co_return file.lost_lock ? FileError{EIO} : stable;
}

}  // namespace rpcrdma::client
