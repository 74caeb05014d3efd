#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <map>
#include <optional>
#include <shared_mutex>

#include "server/lease/lease_marks.hpp"
#include "server/lease/lease_monitor.hpp"
#include "server/lease/leased_file.hpp"
#include "server/vfs/striped.hpp"

namespace rpcrdma::storage {

/// The leases on the files of all exports. Thread-safe.
class LeaseTable {
 public:
  /// How long after a recall a file gets no such lease.
  static constexpr std::chrono::seconds kContendedTime{30};

  using Recaller = Function<void(LeaseHolder, RecallCause)>;

  /// A file as a call has reached it.
  struct Target {
    Inode& inode;
    ExportId export_id = 0;

    /// Closes the file cache's idle descriptors for it, which would bar a kernel lease. Returns
    /// whether there were any.
    Function<bool()> close_cached;
  };

  LeaseTable(const std::filesystem::path& state_directory, std::size_t descriptor_limit);

  /// `access` is `read` or `write`. It refreshes the inode. EAGAIN means that the file is
  /// contended, and ENOSPC that there is no room. A lease that is `owed` is one that a client holds
  /// already: if the kernel refuses it, it is returned as recalled.
  ErrnoOr<std::shared_ptr<Lease>> grant(const Target& target, HandleView handle, LeaseHolder holder,
                                        Access access, bool is_owed);

  /// If other leases conflict it recalls them, sets the call's Admission::awaited, and fails with
  /// EAGAIN. It may resume the daemon's identity.
  ErrnoOr<LeasePass> admit(const NfsCaller& caller, const Target& target, Use use);

  /// The inode that the caller's lease keeps, even if it has no name any more.
  ErrnoOr<Inode> find_leased(const NfsCaller& caller, HandleView handle);

  // The rest never block.

  /// `recaller` must not block either. Once this returns, the earlier one is not running. Without
  /// one the server is stopping, so leases that end stay marked for the next.
  void recall_through(Recaller recaller);

  /// While the previous server's leases may be reclaimed, changes to their files wait. Fire the
  /// result, if there is one, with no lock held.
  [[nodiscard]] std::shared_ptr<Wakeup> await_reclaims(bool awaits);
  bool awaits_reclaims() const noexcept { return awaits_reclaims_; }

  /// Whether any change may have to wait.
  bool is_in_use() const noexcept { return files_ > 0 || awaits_reclaims_; }

  /// The holder of a write lease on the file, unless that is the caller's own through this export.
  std::optional<LeaseHolder> other_writer(const NfsCaller& caller, const FileStat& file) const;

  std::chrono::seconds break_time() const noexcept { return monitor_.break_time(); }

 private:
  friend class Lease;
  friend class LeasePass;

  using Clock = std::chrono::steady_clock;
  using Holders = std::vector<LeaseHolder>;

  struct Contention {
    Clock::time_point until;
    bool bars_reading = false;
  };

  struct alignas(kCacheLineSize) Stripe {
    std::mutex mutex;  ///< Never held across anything that can block.
    std::map<InodeKey, std::shared_ptr<LeasedFile>> files;
    std::vector<std::pair<InodeKey, bool>> passes;  ///< With whether each modifies its file.
    std::map<std::uint64_t, Contention> contended;  ///< By LeasedFile::identity.
  };

  Stripe& stripe_of(std::uint64_t ino) const { return stripes_.of(ino); }
  std::atomic<std::uint32_t>& writers_at(std::uint64_t ino) const {
    return writers_[ino % writers_.size()];
  }

  // These need the stripe's lock.
  static bool is_contended(const Stripe& stripe, const LeasedFile& wanted);
  static void note_contention(Stripe& stripe, const LeasedFile& file);

  /// Returns the entry that the holding was added to: `fresh`, or an earlier one. Null if the file
  /// is contended.
  std::shared_ptr<LeasedFile> enter(const std::shared_ptr<LeasedFile>& fresh,
                                    const LeasedFile::Holding& holding, bool is_owed);

  /// Needs LeasedFile::transition.
  ErrnoOr<void> take_kernel_lease(LeasedFile& file, const Target& target, Access access);

  /// Null unless the call must wait for reclaims.
  std::shared_ptr<Wakeup> reclaims_awaited(const NfsCaller& caller, const Inode& file, Use use);
  void prepare_pass(LeasePass& pass, const Target& target, Use use, bool is_holder);
  void allow_writing(LeasedFile& file, const Target& target);

  void recall_all(InodeKey key, RecallCause cause);
  void tell(const Holders& holders, RecallCause cause);

  /// Ends the kernel lease and drops the entry, which must be closed.
  void retire(LeasedFile& file);

  void release(LeasedFile& file, LeaseHolder holder);
  bool is_recalled(const LeasedFile& file, LeaseHolder holder) const;
  void end_change(LeasedFile& file, std::uint32_t events, Inode inode);
  void leave(InodeKey key, bool modifies);

  Striped<Stripe> stripes_;
  std::atomic<std::size_t> files_ = 0;

  /// Counts write leases by inode number, so that most reads on a loop take no lock.
  mutable std::array<std::atomic<std::uint32_t>, 16384> writers_{};

  std::shared_mutex recaller_mutex_;
  Recaller recaller_;
  std::atomic<bool> is_stopping_ = false;

  std::mutex reclaims_mutex_;
  std::shared_ptr<Wakeup> reclaims_ended_;
  std::atomic<bool> awaits_reclaims_ = false;

  LeaseMarks marks_;
  LeaseMonitor monitor_;  ///< Last, since its thread uses the rest.
};

}  // namespace rpcrdma::storage
