#pragma once

// This directory owns what the server keeps for this mount: the client id, the session, the lease,
// and the stateids of opens and locks. Everything runs on the mount's event loop, and reaches the
// server through client/rpc.

#include <cstdint>
#include <memory>
#include <optional>
#include <set>

#include "client/rpc/async_rpc_client.hpp"
#include "client/rpc/busy_log.hpp"
#include "client/rpc/call_failures.hpp"
#include "client/v4/compound.hpp"
#include "client/v4/state/slots.hpp"

namespace rpcrdma::client::v4 {

struct SessionSettings {
  Credentials mounter;  ///< For calls that are made on no user's behalf.
  int timeout_error = EIO;
  std::optional<Duration> timeout;  ///< How long a call waits for a reply. None on a hard mount.
  std::shared_ptr<Logger> logger;
  std::size_t max_delegations = 0;
};

struct CallOptions {
  Fence fence;

  /// The call carries stateids that were selected at this Session::revision(). If the revision has
  /// changed since, the call is not sent, and gets `stale_stateid`.
  std::optional<std::uint64_t> revision;

  /// The call ends at this time, even if the server has been replying with DELAY or GRACE.
  std::optional<TimePoint> deadline;

  /// Its reply is needed however long that takes, even on a soft mount.
  bool persistent = false;

  /// The call carries data that a program was told is written, so its failure would lose that data.
  /// It waits while the server refuses all calls, where other calls fail.
  bool for_queued_data = false;

  /// The call is part of state recovery. It goes out while other calls are held back, and fails if
  /// the session is lost.
  bool for_recovery = false;

  std::optional<ConnectionId> connection;  ///< As in Call.
};

/// The NFSv4.1 session. It runs calls exactly once (RFC 8881 §2.10.6), and carries them over to the
/// next session if the server loses this one. Its RecoveryHandler creates the sessions.
///
/// Await finish() before destroying it.
class Session {
 public:
  class RecoveryHandler {
   public:
    /// Calls are held back until install() and resume().
    virtual void on_session_lost() = 0;

    /// Those of each SEQUENCE that succeeds.
    virtual void on_status_flags(std::uint32_t flags) = 0;

   protected:
    ~RecoveryHandler() = default;
  };

  Session(Scheduler& scheduler, AsyncRpcClient& rpc_client, SessionSettings settings);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() { stop(); }

  /// Fails only if there is no usable reply. The server's own errors are in the CompoundResult,
  /// except DELAY, GRACE and errors about the session, which are retried.
  AsyncResult<CompoundResult> call(const Caller& caller, Compound& compound,
                                   const CallOptions& options);
  AsyncResult<CompoundResult> call(const Caller& caller, Compound& compound) {
    return call(caller, compound, usual_);
  }

  /// One try of an operation that needs no session, on the given connection or on any.
  template <typename Operation>
  Async<Result<typename Operation::Results>> call_sessionless(
      Interruption* interruption, const typename Operation::Arguments& arguments, Duration limit,
      std::optional<ConnectionId> connection = std::nullopt) {
    constexpr std::size_t kResultsSize = 768;
    Compound compound(Operation::kNumber);
    compound.add<Operation>(arguments, kResultsSize);
    Result<CompoundResult> answer =
        co_await send_sessionless(interruption, compound, limit, connection);
    if (!answer) {
      co_return answer.error();
    }
    if (!answer->ok()) {
      co_return typename Operation::Results{.status = answer->status()};
    }
    auto results = answer->template take<Operation>();
    if (!results) {
      co_return bad_reply_error();
    }
    co_return std::move(*results);
  }

  /// Ends once no recovery is under way.
  AsyncResult<void> await_ready(Interruption* interruption, std::optional<TimePoint> deadline,
                                bool for_queued_data = false);

  /// Whether this caller's writes and commits get CallOptions::for_queued_data. That is so for
  /// write-behind on a hard mount. Write-behind is the only writer that has no interruption.
  bool sends_queued_data(const Caller& caller) const noexcept {
    return caller.interruption == nullptr && !settings_.timeout;
  }

  /// Runs `work` as the mounter, with an interruption that stop() requests.
  void in_background(Function<Async<void>(const Caller&)> work);

  Async<void> pause(Interruption* interruption, Duration delay);

  /// Fails every later call, and interrupts the work in the background.
  void stop();
  Async<void> finish();
  bool stopped() const noexcept { return stopped_; }
  bool is_ready() const noexcept { return ready_; }

  // For the RecoveryHandler.
  void set_recovery_handler(RecoveryHandler& handler) noexcept { recovery_handler_ = &handler; }
  void set_minor_version(std::uint32_t minor_version) noexcept { minor_version_ = minor_version; }
  void begin_epoch();
  void inherit(Epoch epoch, const wire::ChannelAttrs& limits) noexcept {
    epoch_ = epoch;
    limits_ = limits;
  }
  void install(const wire::SessionId& id, const wire::ChannelAttrs& limits);
  void resume();
  void lose();
  void limit_slots(std::uint32_t highest);

  /// Until resume(), calls fail with this errno and do not wait, except those for queued data.
  void refuse_calls(int number);

  /// None while the session is lost.
  std::optional<wire::SessionId> id() const;
  const wire::ChannelAttrs& limits() const noexcept { return limits_; }
  std::uint32_t minor_version() const noexcept { return minor_version_; }
  Epoch epoch() const noexcept { return epoch_; }

  /// Grows whenever opens or locks are lost.
  std::uint64_t revision() const noexcept { return revision_; }
  void revise() noexcept { ++revision_; }

  /// When the latest call that renewed the lease was sent.
  TimePoint last_renewed() const noexcept { return last_renewed_; }
  TimePoint last_heard() const noexcept { return last_heard_; }
  TimePoint last_told_to_wait() const noexcept { return last_told_to_wait_; }

  Journal& journal() const noexcept { return rpc_client_.journal(); }
  Scheduler& scheduler() const noexcept { return scheduler_; }
  const SessionSettings& settings() const noexcept { return settings_; }
  void log(LogRecord record) const;
  BusyLog& busy_log() noexcept { return busy_log_; }

 private:
  struct Instance;
  struct SlotReference;
  struct Attempt;
  using StrikeCounts = std::shared_ptr<const rpcrdma::detail::StrikeCounts>;

  Async<Attempt> attempt(const Caller& caller, Compound& compound, const CallOptions& options,
                         std::optional<TimePoint> deadline, const StrikeCounts& strikes);
  Async<Attempt> exchange(const Caller& caller, Compound& compound, const CallOptions& options,
                          std::optional<TimePoint> deadline,
                          std::shared_ptr<SlotReference> slot_ref, StrikeCounts strikes);
  Async<Result<CompoundResult>> send_sessionless(Interruption* interruption, Compound& compound,
                                                 Duration limit,
                                                 std::optional<ConnectionId> connection);
  void process_sequence(Attempt& attempt, SlotReference& slot_ref, TimePoint sent);
  Async<void> recover_slot(const Caller& caller, std::shared_ptr<SlotReference> slot_ref);
  Async<void> run_task(Function<Async<void>(const Caller&)> work);
  void lose(const Instance& instance);
  void note_grace();
  std::optional<TimePoint> deadline_for(const CallOptions& options, TimePoint since) const;
  std::optional<FileError> reason_to_end(Interruption* interruption,
                                         std::optional<TimePoint> deadline) const;

  Scheduler& scheduler_;
  AsyncRpcClient& rpc_client_;
  SessionSettings settings_;
  BusyLog busy_log_{scheduler_, settings_.logger};
  const CallOptions usual_{};
  RecoveryHandler* recovery_handler_ = nullptr;
  std::uint32_t minor_version_ = 0;

  std::shared_ptr<Instance> instance_;  ///< Null while the session is lost.
  wire::ChannelAttrs limits_;
  Epoch epoch_ = 0;
  Epoch grace_logged_in_ = 0;
  std::uint64_t revision_ = 0;
  bool ready_ = false;
  bool stopped_ = false;
  std::optional<int> refusal_;
  Condition changed_;
  Condition stopping_;

  TimePoint last_renewed_;
  TimePoint last_heard_;
  TimePoint last_told_to_wait_;

  TaskGroup background_;
  std::set<Interruption*> background_stops_;
};

}  // namespace rpcrdma::client::v4
