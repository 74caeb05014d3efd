#pragma once

// This directory owns open files and their data: opens, reads, and writes until they are committed.
// Everything runs on the mount's event loop. It reaches the server through client/protocol, and may
// call client/inode, client/dir, client/locks and the StaleHandles of client/fs.
// client/fuse/ops/file_operations.cpp follows one write from the kernel to its COMMIT.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <unordered_set>

#include "client/core/context.hpp"
#include "client/io/append/append_order.hpp"
#include "client/io/append/server_appends.hpp"
#include "client/io/extent_map.hpp"
#include "client/protocol/data_ops.hpp"
#include "client/protocol/metadata_ops.hpp"

namespace rpcrdma::client {

class WriteBehind;

/// The memory that all of a mount's files share for data that is not yet committed.
struct WriteBudget {
  WriteBudget(Scheduler& scheduler, std::size_t size) : limit(size), freed(scheduler) {}

  std::size_t limit;
  std::uint64_t lost = 0;  ///< All the bytes that were accepted and could not be written.
  std::size_t used = 0;
  std::size_t abandoned = 0;  ///< The part of `used` that abandoned calls still hold.
  /// Writers that wait for room. While there are any, every file sends and commits at once.
  std::size_t starved = 0;
  Condition freed;
  std::unordered_set<WriteBehind*> holders;  ///< The files that hold uncommitted data.
};

/// The writeback errors of one file: writes that failed after they had been accepted.
struct WritebackErrors {
  static void fields(auto& self, auto& wire) { wire(self.count, self.seen, self.latest); }

  std::uint64_t count = 0;
  std::uint64_t seen = 0;  ///< The count when a write or a sync last reported one.
  int latest = 0;
};

/// Carries one file's writes to stable storage, and keeps its other changes in order with them.
///
/// Data goes through four stages: queued, in flight in a WRITE, unstable at the server, and
/// committing. It is freed when a COMMIT returns the same write verifier as its WRITE did. A new
/// write verifier means that the server may have lost it, and sends it back to the queue.
///
/// Only queued data can overlap data in a later stage, and the queued data is then the newer.
/// Nothing is sent to a range in which the server could still run an earlier call, so old data
/// never lands on new. A call's Fence is released once the server can no longer run that call.
///
/// While appends are queued, one call is in flight at a time, in the order of the offsets.
///
/// A WriteBehind keeps its inode alive while it holds data or a fence.
///
/// Each extent is in the journal until it is freed, and a successor takes them all for queued.
class WriteBehind {
 public:
  static constexpr std::size_t kMaxInFlight = 32;

  /// Data that does not fill a WRITE is sent after this long. Most kernels do not tell a FUSE file
  /// system of sync(2), so this delay bounds the data that sync(2) leaves unsent.
  static constexpr Duration kSendDelay = std::chrono::milliseconds(5);

  /// Data is committed after a pause in writing of this long.
  static constexpr Duration kCommitDelay = std::chrono::seconds(1);

  /// After this many resends in a row, the server's write verifier is taken to be unreliable. Data
  /// then goes as stable writes, and each further resend waits for kCommitDelay.
  static constexpr std::size_t kMaxImmediateResends = 8;

  /// How long an append waits for the rest of its write(2), unless end_write() comes first.
  static constexpr Duration kContinuationTimeout = std::chrono::seconds(2);

  static constexpr Duration kContentionPeriod = std::chrono::minutes(1);

  WriteBehind(Context& context, DataOps& data_ops, MetadataOps& metadata_ops,
              ServerAppends& server_appends, WriteBudget& budget, Inode& inode);

  /// Whether a writer waits for the flushes that are under way. Waiting lets them finish, since
  /// each writer then adds at most one write.
  enum class Pace : std::uint8_t { after_flushes, at_once };

  /// Queues the data at once, where reads see it, and returns when there is room for more. An
  /// interruption ends that wait and loses nothing. The receipt, if any, is done once it is queued.
  AsyncResult<void> write(Interruption* interruption, Extent extent, Pace pace,
                          Receipt* receipt = nullptr);

  /// The write(2) of the last append has ended.
  void end_write();
  bool awaits_rest_of_write() const noexcept { return continuation_timer_.armed(); }

  /// Waits until the server has placed all appends, or until an interruption.
  Async<void> await_placement(Interruption* interruption);

  /// Whether an append has lately landed elsewhere than expected, so that the next may too.
  bool is_contended() const { return context_.scheduler.now() < contended_until_; }
  void note_contention() { contended_until_ = context_.scheduler.now() + kContentionPeriod; }

  /// Sends the data as FILE_SYNC, without queueing it, and returns once it is on stable storage.
  AsyncResult<void> write_through(const Caller& caller, const Extent& extent);

  /// Waits until the server has all the data, or has it on stable storage. Writers wait
  /// meanwhile. It fails only if interrupted, which loses nothing; see errors() for the rest.
  AsyncResult<void> flush(Interruption* interruption, Stability goal);

  /// Makes a call that changes the file other than by a write, such as SETATTR. It commits first,
  /// since data that was sent again afterwards would undo a new size, time or hole.
  using Change = std::function<AsyncResult<MaybeAttributes>(Fence)>;
  AsyncResult<void> change(Interruption* interruption, const Change& call);

  /// Queues a change that leaves the size alone: see write_behind_deferred.cpp. Every flush
  /// includes it, and its failure is a writeback error. All that are deferred together have one
  /// user.
  void defer(const Credentials& user, const AttributeChanges& changes);
  bool can_defer() const noexcept;
  bool has_deferred() const noexcept { return deferred_ != nullptr; }
  void apply_deferred(Attributes& attributes) const;

  /// Waits until the server can no longer run a call whose effect on the size is unknown here.
  AsyncResult<void> await_known_size(Interruption* interruption);

  // For a successor. Give the extents oldest first, and nothing is sent until resume().
  void inherit(Extent extent) {
    expect_rest_of(extent);
    queued_.overwrite(std::move(extent));
  }
  void inherit(WritebackErrors errors) noexcept { errors_ = errors; }
  void inherit_sent_append(Extent extent);
  void resume() { advance(); }

  Inode& inode() const noexcept { return inode_; }
  AppendOrder& appends() noexcept { return appends_; }

  /// The data within `range` that is not yet committed. A later extent is newer than an earlier
  /// one.
  PooledVector<Extent> held(ByteRange range) const;

  /// The end of the last byte held, or zero.
  std::uint64_t end() const;
  std::size_t bytes() const;
  bool reached(Stability goal) const;
  WritebackErrors errors() const noexcept { return errors_; }
  void mark_errors_seen() noexcept { errors_.seen = errors_.count; }

 private:
  /// A call that the server could still run.
  struct InFlightCall {
    ByteRange range;
    Extent extent;  ///< Buffered data, until the call ends.
    std::optional<TimePoint> ended;
    bool accounted_for = false;  ///< The inode's size includes the call's effect.
    std::size_t abandoned = 0;   ///< Data that the RPC layer keeps although the call has failed.
  };
  using InFlightRef = PooledList<InFlightCall>::iterator;

  /// Data that the server holds in memory only, and the write verifier under which it took the
  /// data.
  struct Batch {
    ExtentMap extents;
    WriteVerifier write_verifier = 0;
  };

  struct DeferredChange {
    DeferredChange(Scheduler& scheduler, const Credentials& user)
        : caller{user}, timer(scheduler) {}

    Caller caller;
    AttributeChanges changes;
    bool is_sent = false;  ///< A call with it is in flight.
    Timer timer;
    Record saved;
  };

  AsyncResult<void> run_change(const Change& call);
  bool has_sent_data() const noexcept { return queued_.empty() && bytes_in_flight_ == 0; }
  std::pair<InFlightRef, Fence> begin_call(ByteRange range);
  void abandon(InFlightCall& in_flight, std::size_t size);
  void end_call(InFlightRef in_flight);
  AsyncResult<void> await_abandoned_calls(Interruption* interruption);
  AsyncResult<void> await_room(Interruption* interruption);
  AsyncResult<DataWritten> call_write(const Caller& caller, std::uint64_t offset,
                                      const Buffer& data, Stability stability, Fence fence,
                                      const AttributeChanges* changes = nullptr);
  bool fenced(ByteRange range) const;
  bool fence_timed_out(const InFlightCall& in_flight) const;
  AsyncResult<void> wait_until_clear(Interruption* interruption, ByteRange range);

  void advance();
  void send_queued();
  bool should_commit() const;
  void update_budget_and_timer();
  void on_commit_timer();

  Async<void> send(Extent extent, Stability stability);
  Async<void> commit(std::shared_ptr<Inode> keep_alive);

  // write_behind_failures.cpp
  void check_write_verifier(WriteVerifier write_verifier);
  void resend(const ExtentMap& extents);
  void record_writeback_error(std::size_t size, int number);

  // write_behind_appends.cpp
  AsyncResult<DataWritten> call_append(Extent& extent, Fence fence);
  void follow_append(std::uint64_t expected_end, const MaybeAttributes& attributes);
  void expect_rest_of(const Extent& extent);
  bool has_unplaced_appends() const;
  bool may_send() const;

  // write_behind_deferred.cpp
  void save_deferred();
  Async<void> flush_deferred(std::shared_ptr<Inode> keep_alive);
  bool is_deferred_due() const;
  AsyncResult<DataWritten> write_with_deferred(const Extent& extent, Fence fence);
  Async<void> send_deferred(std::shared_ptr<Inode> keep_alive);
  void give_up_deferred();

  Context& context_;
  DataOps& data_ops_;
  MetadataOps& metadata_ops_;
  ServerAppends& server_appends_;
  WriteBudget& budget_;
  Inode& inode_;

  ExtentMap queued_;
  PooledList<InFlightCall> in_flight_;
  std::size_t bytes_in_flight_ = 0;
  Batch unstable_;
  std::optional<Batch> committing_;
  std::unique_ptr<DeferredChange> deferred_;

  std::size_t flushers_ = 0;
  std::size_t committers_ = 0;  ///< Those of the flushers that want stable storage.
  std::size_t charged_ = 0;     ///< What this file's data adds to WriteBudget::used.
  std::size_t resends_ = 0;     ///< Since the last successful commit, or since nothing was held.
  bool backing_off_ = false;    ///< Nothing is sent until `commit_timer_` next fires.
  WritebackErrors errors_;
  bool failing_ = false;   ///< The last write failed, and that was logged.
  bool send_due_ = false;  ///< Queued data must go even if it does not fill a WRITE.
  bool has_sent_ = false;
  bool written_lately_ = false;
  bool idle_ = false;  ///< A whole kCommitDelay has passed without a write.
  bool advancing_ = false;
  bool advance_again_ = false;
  TimePoint contended_until_ = TimePoint::min();
  AppendOrder appends_;
  Condition progress_;
  Timer commit_timer_;
  Timer send_timer_;
  Timer continuation_timer_;
};

}  // namespace rpcrdma::client
