#include "client/fs/stale_handles.hpp"

namespace rpcrdma::client {

/// The kernel reacts to ESTALE by walking the whole path again, once. Any name on the path may be
/// the one that has changed, so every one of those lookups must reach the server.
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
