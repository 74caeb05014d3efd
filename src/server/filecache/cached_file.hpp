#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <mutex>
#include <vector>

#include "server/fh/handle.hpp"
#include "server/filecache/residency.hpp"
#include "server/filecache/shared_flush.hpp"
#include "server/vfs/inode.hpp"

namespace rpcrdma::storage {

/// How long something may go unused before the server closes it, give or take a sweep.
inline constexpr std::chrono::milliseconds kIdleTime{2000};
inline constexpr std::chrono::milliseconds kSweepPause{500};

/// How long the event loop relies on what a worker found out about a file.
inline constexpr std::chrono::milliseconds kNowaitLifetime{1000};

/// How long a permission check is relied on, since attributes do not show all that bears on it.
inline constexpr std::chrono::milliseconds kVerdictLifetime{1000};

/// What is kept of one file between calls, like nfsd's nfsd_file. It holds no attributes and no
/// data, and grants nothing by itself. Thread-safe. Only close_idle() and the destructor can block.
class CachedFile {
 public:
  using Clock = std::chrono::steady_clock;

  enum class Purpose : std::uint8_t {
    /// It keeps the kernel's read-ahead going. A directory's is for flushing.
    read,
    /// It makes COMMIT reliable: the kernel is sure to report a lost write only to a descriptor
    /// that was open at the time. So it stays open until its writes have been flushed.
    write,
    /// It has O_NOATIME, since setting the access time can wait for the journal.
    read_nowait,
  };

  static constexpr std::size_t kMaxVerdicts = 16;

  /// That `who` passed a permission check.
  struct Verdict {
    /// Whether it still holds for a file whose attributes are `now`.
    bool allows(const Credentials& caller, Access wanted, const FileStat& now,
                Clock::time_point time) const;

    Credentials who;
    Access access = Access::none;
    std::array<std::uint32_t, 3> mode_and_owners{};
    std::optional<Timestamp> ctime;  ///< None if no ACL can bar `who`.
    Clock::time_point expires;
  };

  /// What workers have found out for the reads on a loop.
  struct Findings {
    std::uint64_t version = 0;
    std::vector<Verdict> verdicts;
    SharedFd descriptor;  ///< For Purpose::read_nowait. If it is null, so is `residency`.
    std::shared_ptr<const Residency> residency;
    Clock::time_point residency_expires;
  };

  CachedFile(FileId id, Inode inode) : id_(std::move(id)), inode_(std::move(inode)) {}

  const FileId& id() const noexcept { return id_; }

  /// Its attributes are outdated: refresh a copy.
  const Inode& inode() const noexcept { return inode_; }

  /// Null if the file is not open for that.
  SharedFd descriptor(Purpose purpose);

  /// Returns the descriptor that is kept, which may be an earlier one.
  SharedFd keep(Purpose purpose, UniqueFd opened);
  SharedFd keep(Purpose purpose, const SharedFd& shared);

  /// Closes the descriptors that nobody has used since `limit`, unless writes await their flush.
  /// Returns whether there were any.
  bool close_idle(Clock::time_point limit);
  bool has_idle_descriptor(Clock::time_point limit) const;
  bool has_idle_writes(Clock::time_point limit) const;

  /// Records that `who` passed the permission check. `before` must date from before that check.
  void remember_verdict(const Credentials& who, Access access, const FileStat& before);

  /// Whether a verdict still holds for a file whose attributes are `now`.
  bool is_allowed(const Credentials& who, Access access, const FileStat& now) const;

  /// Call it after an unstable write, while still holding its descriptor.
  void mark_unflushed();
  bool is_unflushed() const;

  /// Counts the writes so far as flushed, and returns the descriptor that they went through.
  SharedFd begin_flush();
  SharedFlush& flushes() noexcept { return flushes_; }

  /// Call it for each call on a worker. A file that is not inside its export is reached only by
  /// those who have it open.
  void mark_used(bool is_inside) noexcept {
    is_inside_ = is_inside;
    used_ = Clock::now();
  }
  bool is_used_after(Clock::time_point limit) const noexcept { return used_.load() > limit; }
  bool is_inside() const noexcept { return is_inside_; }

  /// Counts a read on a worker. Returns true once per kNowaitLifetime, after `after` others.
  bool count_slow_read(std::uint64_t after);
  void set_residency(Residency residency);

  /// Null unless the file was examined lately.
  std::shared_ptr<const Residency> residency() const;

  /// Brings a copy up to date. If it is already, this writes nothing and takes no lock.
  void update(Findings& copy) const;

 private:
  friend class FileCache;

  struct Open {
    SharedFd descriptor;
    Clock::time_point used;
  };

  struct Footprint {
    std::size_t descriptors = 0;
    Access access = Access::none;
  };

  Open& open(Purpose purpose) { return opens_[static_cast<std::size_t>(purpose)]; }
  const Open& open(Purpose purpose) const { return opens_[static_cast<std::size_t>(purpose)]; }
  Footprint footprint() const;

  const FileId id_;
  const Inode inode_;
  SharedFlush flushes_;
  std::atomic<Clock::time_point> used_;
  std::atomic<bool> is_inside_ = false;
  std::atomic<std::uint64_t> findings_version_ = 0;

  // The cache's own. They are set under the lock of the file's stripe.
  std::size_t charged_ = 0;
  bool is_swept_ = false;
  std::atomic<bool> is_charged_in_full_ = false;  ///< Cleared when a descriptor opens or closes.
  bool is_known_to_loops_ = false;

  mutable std::mutex mutex_;
  std::array<Open, 3> opens_;
  std::vector<Verdict> verdicts_;
  bool is_unflushed_ = false;
  std::shared_ptr<const Residency> residency_;
  Clock::time_point residency_expires_;
  std::uint64_t slow_reads_ = 0;
  Clock::time_point slow_reads_expire_;
};

}  // namespace rpcrdma::storage
