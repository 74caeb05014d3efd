#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "server/fh/handle.hpp"
#include "server/lease/lease.hpp"
#include "server/vfs/wakeup.hpp"

namespace rpcrdma::storage {

/// A file with leases, which share one kernel lease. That is a write lease under a read lease too,
/// if a holder has written to the file.
struct LeasedFile {
  struct Holding {
    LeaseHolder holder;
    ExportId export_id = 0;  ///< Through another export it is another file, even to this client.
    std::size_t handle_hash = 0;
    bool is_recalled = false;
  };

  Access access = Access::read;  ///< Constant, as is the next.
  std::uint64_t identity = 0;    ///< Unlike its inode number, this is not reused.

  // Under the lock of its stripe in the LeaseTable.
  std::vector<Holding> holdings;
  bool is_closed = false;  ///< It takes no more holders.
  std::shared_ptr<Wakeup> returned;

  std::atomic<bool> is_used = false;

  std::mutex transition;  ///< Held while the kernel lease is taken or ended, which may block.
  bool is_marked = false;
  KernelLease kernel;
};

}  // namespace rpcrdma::storage
