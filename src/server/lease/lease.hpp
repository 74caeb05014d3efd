#pragma once

// This directory owns the file layer's side of delegations: which client holds a lease on which
// file, which calls must wait for its return, and the kernel leases and watches that show what
// local programs do. It knows no NFS version, and asks for a lease back through one function. It
// runs on workers and on threads of its own, and may call restart and the basic types of vfs.

#include <cstdint>
#include <memory>

#include "server/lease/kernel_lease.hpp"

namespace rpcrdma::storage {

class LeaseTable;
struct LeasedFile;

/// What a call is about to do with a regular file.
enum class Use : std::uint8_t {
  reopen,  ///< An open that cannot conflict: of a new file, or one that is restored or reclaimed.
  open_for_reading,
  open_for_writing,  ///< Or anything else that only needs other clients' leases to end.
  flush,
  read,  ///< Or take a shared lock.
  lock_exclusively,
  write,
  resize,  ///< With any other attributes.
  set_attributes,
  link,
  unlink,
  rename,
};

/// Names a lease in its protocol's terms.
struct LeaseHolder {
  std::uint64_t client = 0;
  std::uint64_t number = 0;
};

enum class RecallCause : std::uint8_t {
  call,          ///< Another client's call waits.
  local_open,    ///< A local program waits, and the kernel will not hold it up for long.
  local_change,  ///< The file has changed already.
  removed,       ///< The holder has removed its last name. The lease has ended by itself.
};

/// One client's lease on a file. Until it is destroyed, which may block, no other client and no
/// local program uses the file in a way that conflicts. It must not outlive its FileStore.
class Lease {
 public:
  Lease(LeaseTable& table, std::shared_ptr<LeasedFile> file, LeaseHolder holder) noexcept
      : table_(table), file_(std::move(file)), holder_(holder) {}
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  // These never block.

  /// It is true before the holder is told.
  bool is_recalled() const;
  ChangeStamp stamp() const;

  /// Whether the holder has made a call on the file since this was last asked.
  bool was_used() const;

 private:
  LeaseTable& table_;
  std::shared_ptr<LeasedFile> file_;
  LeaseHolder holder_;
};

/// A call's permission to use a file. While it lives, no lease that conflicts is granted. Do not
/// end it while acting as a caller.
class LeasePass {
 public:
  LeasePass() = default;
  LeasePass(LeasePass&& other) noexcept { *this = std::move(other); }
  LeasePass& operator=(LeasePass&& other) noexcept;
  ~LeasePass();

  /// The lease's descriptor, if the call may use it. Under a write lease it must.
  const SharedFd& descriptor() const noexcept { return descriptor_; }
  bool has_write_lease() const noexcept { return descriptor_ && is_writable_; }

  /// A copy of descriptor() that may outlive the lease.
  ErrnoOr<UniqueFd> duplicate() const;

  /// Call it as soon as the change is made. Until then, a local program's change of the same kind
  /// passes for the holder's.
  void end_change();

 private:
  friend class LeaseTable;

  LeaseTable* table_ = nullptr;
  InodeKey key_;
  bool modifies_ = false;
  std::shared_ptr<LeasedFile> file_;
  SharedFd descriptor_;
  bool is_writable_ = false;

  // For a change by the holder.
  std::uint32_t events_ = 0;
  SharedFd inode_;
};

}  // namespace rpcrdma::storage
