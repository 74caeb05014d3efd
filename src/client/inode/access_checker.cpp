#include "client/inode/access_checker.hpp"

namespace rpcrdma::client {

AsyncResult<void> AccessChecker::check(const Caller& caller, Inode& inode, Rights wanted) {
  // A refusal is never taken from the cache, so a right that was just given works at once.
  if ((inode.cache.rights(caller.credentials).value_or(0) & wanted) == wanted &&
      !inode.has_deferred_change()) {
    co_return {};
  }
  co_return co_await ask_server(caller, inode, wanted);
}

/// Also brings the attributes up to date.
AsyncResult<void> AccessChecker::ask_server(const Caller& caller, Inode& inode, Rights wanted) {
  const FileResult<void> sent = co_await inode.send_deferred_change(caller.interruption);
  if (!sent) {
    co_return sent.error();
  }
  const LogicalTime asked = context_.next_time();
  const auto granted = co_await metadata_ops_.access(caller, inode.handle, inode.is_directory());
  if (!granted) {
    co_return stale_handles_.note_error(inode, granted.error());
  }
  inode.cache.observe(granted->attributes, asked);
  inode.cache.cache_access(caller.credentials, granted->rights, asked);
  if ((granted->rights & wanted) != wanted) {
    co_return FileError{EACCES};
  }
  if (!granted->attributes) {
    co_return co_await attributes_.fetch(caller, inode);
  }
  co_return {};
}

}  // namespace rpcrdma::client
