#pragma once

#include "client/core/context.hpp"
#include "client/fs/export_monitor.hpp"
#include "client/inode/inode.hpp"

namespace rpcrdma::client {

/// Reacts to ESTALE from any operation on the mount.
class StaleHandles {
 public:
  StaleHandles(Context& context, ExportMonitor& export_monitor)
      : context_(context), export_monitor_(export_monitor) {}

  /// Every failed call about `inode` passes through here. Returns the error unchanged.
  FileError note_error(Inode& inode, FileError failure);

  /// No dentry that was confirmed before this time is trusted.
  TimePoint last_stale() const noexcept { return last_stale_; }

 private:
  Context& context_;
  ExportMonitor& export_monitor_;
  TimePoint last_stale_;
};

}  // namespace rpcrdma::client
