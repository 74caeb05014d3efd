#include "client/fs/stale_handles.hpp"

namespace rpcrdma::client {

/// The kernel answers ESTALE by walking the whole path again, once. Any name on it may be the one
/// that has changed, so each must then reach the server.
FileError StaleHandles::note_error(Inode& inode, FileError failure) {
  export_monitor_.note(failure);
  if (failure.number == ESTALE) {
    inode.cache.changed();
    inode.drop_own_dentry();
    last_stale_ = context_.scheduler.now();
  }
  return failure;
}

}  // namespace rpcrdma::client
