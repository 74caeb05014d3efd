// A call waits for a session and a slot, and is sent. The RPC client retransmits the same bytes on
// each new connection, and the server recognizes them by slot and sequence id.
//
// After a call is interrupted or times out, the server may or may not have seen the slot's sequence
// id. A new call with that id could get the old call's cached reply, so the slot stays out of use
// until the server has dealt with the old call. Once the RPC client has let go of that call, a lone
// SEQUENCE with the same id recovers the slot: the server either runs it or takes it for a
// retransmission.

#include "client/v4/state/session.hpp"

#include <algorithm>

namespace rpcrdma::client::v4 {
namespace {

constexpr Duration kFirstPause = std::chrono::milliseconds(10);
constexpr Duration kLongestPause = std::chrono::seconds(1);

/// Room for another call's cached reply, which the server may give to a lone SEQUENCE.
constexpr std::size_t kCachedReplySize = 3072;

constexpr std::string_view kRequestToWait = "a request to wait (DELAY)";

Duration longer(Duration pause) { return std::clamp(2 * pause, kFirstPause, kLongestPause); }

/// The session is gone, or its two ends disagree about it. Either way a new session is needed.
bool ends_the_session(Status status) {
  using enum Status;
  return status == badsession || status == deadsession || status == badslot ||
         status == bad_high_slot || status == seq_misordered || status == seq_false_retry ||
         status == conn_not_bound_to_session || status == expired || status == stale_clientid;
}

bool shows_progress(const Compound& compound, Status status) {
  return compound.purpose() != wire::Opcode::sequence && status != Status::delay &&
         status != Status::grace;
}

/// Whether a failure of the call would lose data: at once, or by way of a lock that is not
/// reclaimed.
bool outlasts_refusals(const CallOptions& options) {
  return options.for_queued_data || (options.for_recovery && options.persistent);
}

/// The server turns the call away unread, as it may while it starts, stops or is short of memory.
/// With AUTH_SYS, even a denial is about this host and not about the user.
bool refuses_any_call(ErrorCode code) {
  using enum ErrorCode;
  return code == denied || code == program_unavailable || code == version_unavailable ||
         code == server_fault;
}

/// The same, for the status of a SEQUENCE.
bool refuses_any_call(Status status) {
  using enum Status;
  return status == acces || status == perm || status == serverfault || status == resource;
}

}  // namespace

/// One session id with its slots. A new instance replaces it when the server loses it.
struct Session::Instance {
  Session* owner;  ///< Null once it is lost.
  wire::SessionId id;
  Epoch epoch;
  SlotTable slots;

  void retire() {
    owner = nullptr;
    slots.retire();
  }
};

/// A call's reference to its slot. The RPC client shares it while the server could run the call.
struct Session::SlotReference {
  SlotReference(std::shared_ptr<Instance> held_instance, Slot held_slot, Fence held_fence)
      : instance(std::move(held_instance)), slot(held_slot), fence(std::move(held_fence)) {}
  SlotReference(const SlotReference&) = delete;
  SlotReference& operator=(const SlotReference&) = delete;

  ~SlotReference() {
    Session* const session = instance->owner;
    if (released || session == nullptr) {
      return;
    }
    auto successor =
        std::make_shared<SlotReference>(instance, slot, running ? std::move(fence) : nullptr);
    successor->running = running;
    if (running) {
      successor->saved = std::move(saved);
    }
    session->in_background([session, successor](const Caller& caller) {
      return session->recover_slot(caller, successor);
    });
  }

  void note_reply(const Caller& caller, const Attempt& attempt, bool retransmitted);

  std::shared_ptr<Instance> instance;
  Slot slot;
  Fence fence;
  Record saved;  ///< The call, while a successor must settle it.
  bool released = false;
  bool running = false;  ///< The server has said that it is still at work on the call.
};

struct Session::Attempt {
  enum class Next : std::uint8_t { end, same_slot, new_slot };

  FileResult<CompoundResult> outcome = FileError{};
  Next next = Next::end;
  bool may_have_run = false;

  /// A retransmission whose reply was not cached gets a short RETRY_UNCACHED_REP, and is sent as a
  /// new call. If the full reply is what breaks the connection, the RPC client must count the
  /// lost connections of both calls together. See Call::suspicion.
  StrikeCounts strikes;
};

/// The receipt learns the outcome first, since the slot's next call replaces the cached reply.
void Session::SlotReference::note_reply(const Caller& caller, const Attempt& attempt,
                                        bool retransmitted) {
  if (saved && attempt.next == Attempt::Next::new_slot && retransmitted) {
    note_outcome(caller, Receipt::Outcome::in_doubt);
  } else if (saved && attempt.next == Attempt::Next::end && attempt.outcome &&
             attempt.outcome->ok()) {
    note_outcome(caller, Receipt::Outcome::done);
  }
  if (released) {
    saved.erase();
  }
}

Session::Session(Scheduler& scheduler, AsyncRpcClient& rpc_client, SessionSettings settings)
    : scheduler_(scheduler),
      rpc_client_(rpc_client),
      settings_(std::move(settings)),
      changed_(scheduler),
      stopping_(scheduler),
      last_renewed_(scheduler.now()),
      last_heard_(scheduler.now()),
      background_(scheduler) {}

AsyncResult<CompoundResult> Session::call(const Caller& caller, Compound& compound,
                                          const CallOptions& options) {
  bool retransmitted = false;
  StrikeCounts strikes;
  TimePoint since = scheduler_.now();
  Duration paused{};
  for (Duration delay{};; delay = longer(delay)) {
    Attempt tried =
        co_await attempt(caller, compound, options, deadline_for(options, since), strikes);
    strikes = std::move(tried.strikes);
    retransmitted = retransmitted || tried.may_have_run;
    if (retransmitted && compound.runs_at_most_once()) {
      co_return FileError{EXDEV, true};
    }
    if (tried.next == Attempt::Next::end) {
      if (!tried.outcome) {
        co_return tried.outcome.error();
      }
      const Status status = tried.outcome->status();
      const bool lacks_room = status == Status::resource && outlasts_refusals(options);
      if (status != Status::delay && status != Status::grace && !lacks_room) {
        tried.outcome->retransmitted = retransmitted;
        co_return std::move(tried.outcome);
      }
      if (status == Status::grace) {
        note_grace();
      } else {
        busy_log_.note(paused, kRequestToWait);
      }
      since = last_told_to_wait_ = scheduler_.now();
      delay = std::max(delay, kFirstPause);
      paused = status == Status::grace ? Duration() : paused;
    } else {
      busy_log_.note(paused, "an error about its session or its slot");
    }
    tried.outcome = FileError{};  // Free the reply's registered memory before waiting.
    co_await pause(caller.interruption, delay);
    paused += delay;
  }
}

Async<Session::Attempt> Session::attempt(const Caller& caller, Compound& compound,
                                         const CallOptions& options,
                                         std::optional<TimePoint> deadline,
                                         const StrikeCounts& strikes) {
  Attempt ended;
  if (!options.for_recovery && !ready_) {
    const FileResult<void> ready =
        co_await await_ready(caller.interruption, deadline, options.for_queued_data);
    if (!ready) {
      ended.outcome = ready.error();
      co_return ended;
    }
  }
  const std::shared_ptr<Instance> instance = instance_;
  if (!instance) {
    ended.outcome = FileError{stopped_ ? ESHUTDOWN : ECONNRESET};
    co_return ended;
  }
  const std::optional<Slot> slot = co_await instance->slots.take(caller.interruption, deadline);
  if (const std::optional<FileError> failure = reason_to_end(caller.interruption, deadline)) {
    ended.outcome = *failure;
  } else if (!slot) {
    ended.next = options.for_recovery ? Attempt::Next::end : Attempt::Next::new_slot;
  } else if (options.revision && *options.revision != revision_) {
    ended.outcome = CompoundResult(Status::stale_stateid);
  } else {
    auto slot_ref = std::allocate_shared<SlotReference>(RecyclingAllocator<SlotReference>(),
                                                        instance, *slot, options.fence);
    co_return co_await exchange(caller, compound, options, deadline, std::move(slot_ref), strikes);
  }
  if (slot) {
    instance->slots.release_unused(*slot);
  }
  co_return ended;
}

/// Sends one call on one slot until the server has dealt with it, or it is given up.
Async<Session::Attempt> Session::exchange(const Caller& caller, Compound& compound,
                                          const CallOptions& options,
                                          std::optional<TimePoint> deadline,
                                          std::shared_ptr<SlotReference> slot_ref,
                                          StrikeCounts strikes) {
  const Instance& instance = *slot_ref->instance;
  const wire::SequenceSlot use{instance.id, slot_ref->slot.sequence, slot_ref->slot.index,
                               instance.slots.highest_in_use()};
  // A persistent call is resent from here, so the RPC client need not hold its slot.
  const Fence held = options.persistent ? nullptr : slot_ref;
  Attempt tried;
  bool retransmitted = false;
  Duration paused{};
  for (Duration delay = kFirstPause;; delay = longer(delay)) {
    const TimePoint sent = scheduler_.now();
    Call call = compound.make_call(minor_version_, use);
    call.credentials = caller.credentials;
    call.connection = options.connection;
    call.suspicion = std::exchange(strikes, nullptr);
    if (deadline) {
      call.deadline = *deadline - sent;
    }
    if (compound.cachethis() == CacheThis::yes && !slot_ref->saved) {
      slot_ref->saved = save_call(journal(), call, caller, compound.essential_count() + 1);
    }
    Result<Reply> reply = co_await rpc_client_.call(std::move(call), caller.interruption, held);
    bool refused = false;
    if (reply) {
      retransmitted = retransmitted || reply->resent;
      strikes = std::move(reply->suspicion);
      auto answer = CompoundResult::read(std::move(reply->results), compound.essential_count() + 1);
      tried.outcome = answer ? FileResult<CompoundResult>(std::move(*answer)) : FileError{EIO};
      process_sequence(tried, *slot_ref, sent);
      slot_ref->note_reply(caller, tried, retransmitted);
      refused = tried.outcome && !slot_ref->released && refuses_any_call(tried.outcome->status());
    } else {
      const ErrorCode code = reply.error().code;
      const bool resend_after_timeout = options.persistent && code == ErrorCode::timed_out;
      retransmitted = retransmitted || resend_after_timeout;
      refused = refuses_any_call(code);
      tried.outcome = file_error_of(reply.error(), rpc_client_, settings_.timeout_error);
      tried.next = resend_after_timeout || code == ErrorCode::overloaded ? Attempt::Next::same_slot
                                                                         : Attempt::Next::end;
    }
    if (tried.next != Attempt::Next::same_slot && !(refused && outlasts_refusals(options))) {
      break;
    }
    if (reply || refused) {
      busy_log_.note(paused, refused ? "a refusal to take any call" : kRequestToWait);
      paused += delay;
    }
    tried.outcome = FileError{};
    co_await pause(caller.interruption, delay);
    if (const std::optional<FileError> failure = reason_to_end(caller.interruption, deadline)) {
      tried = {*failure};
      break;
    }
  }
  tried.strikes = slot_ref->released ? std::move(strikes) : nullptr;
  const bool is_refused = compound.runs_at_most_once() && tried.outcome && !tried.outcome->ok();
  tried.may_have_run = retransmitted && (tried.next == Attempt::Next::new_slot || is_refused);
  if (tried.next == Attempt::Next::new_slot && options.for_recovery && instance.owner == nullptr) {
    tried = {FileError{ECONNRESET}};
  }
  if (tried.outcome && slot_ref->released && shows_progress(compound, tried.outcome->status())) {
    last_heard_ = scheduler_.now();
  }
  co_return tried;
}

/// Reads the results of SEQUENCE, and decides whether and how the call is retried.
void Session::process_sequence(Attempt& attempt, SlotReference& slot_ref, TimePoint sent) {
  using enum Attempt::Next;
  attempt.next = end;
  if (!attempt.outcome) {
    return;
  }
  Instance& instance = *slot_ref.instance;
  CompoundResult& answer = *attempt.outcome;
  answer.epoch = instance.epoch;
  const auto sequence = answer.take_any<wire::Sequence>();
  const Status status = sequence ? sequence->status : answer.status();
  if (status == Status::ok && (!sequence || sequence->slot.sessionid != instance.id ||
                               sequence->slot.slotid != slot_ref.slot.index ||
                               sequence->slot.sequenceid != slot_ref.slot.sequence)) {
    attempt.outcome = FileError{EIO};
    lose(instance);
  } else if (status == Status::ok || status == Status::retry_uncached_rep) {
    slot_ref.released = true;
    instance.slots.release_used(slot_ref.slot);
    const bool forgotten = status != Status::ok || answer.status() == Status::retry_uncached_rep;
    attempt.next = forgotten ? new_slot : end;
    if (status == Status::ok && instance.owner != nullptr) {
      last_renewed_ = std::max(last_renewed_, sent);
      instance.slots.limit_to(
          std::min(sequence->target_highest_slotid, sequence->slot.highest_slotid));
      recovery_handler_->on_status_flags(sequence->status_flags);
    }
  } else if (status == Status::delay) {
    slot_ref.running = true;
    attempt.next = same_slot;
  } else if (ends_the_session(status)) {
    attempt.next = new_slot;
    lose(instance);
  } else if (answer.ok()) {
    attempt.outcome = FileError{EIO};
  }
}

Async<void> Session::recover_slot(const Caller& caller, std::shared_ptr<SlotReference> slot_ref) {
  Instance& instance = *slot_ref->instance;
  Compound lone(wire::Opcode::sequence);
  // Leave the destructor of the SlotReference first.
  co_await pause(caller.interruption, Duration::zero());
  for (Duration delay = kFirstPause; instance.owner != nullptr; delay = longer(delay)) {
    const wire::SequenceSlot use{instance.id, slot_ref->slot.sequence, slot_ref->slot.index,
                                 instance.slots.highest_in_use()};
    Call call = lone.make_call(minor_version_, use);
    call.credentials = caller.credentials;
    call.max_results_size = kCachedReplySize;
    Result<Reply> reply = co_await rpc_client_.call(std::move(call), caller.interruption);
    if (reply) {
      std::optional<CompoundResult> answer = CompoundResult::read(std::move(reply->results), 1);
      const Status status = answer ? answer->status() : Status::badxdr;
      if (status == Status::ok || status == Status::retry_uncached_rep ||
          status == Status::seq_false_retry) {
        slot_ref->released = true;
        instance.slots.release_used(slot_ref->slot);
        break;
      }
      if (status != Status::delay) {
        lose(instance);
      }
    } else if (rpc_client_.closed()) {
      stop();
    }
    co_await pause(caller.interruption, delay);
  }
}

Async<Result<CompoundResult>> Session::send_sessionless(Interruption* interruption,
                                                        Compound& compound, Duration limit,
                                                        std::optional<ConnectionId> connection) {
  Call call = compound.make_call(minor_version_, std::nullopt);
  call.credentials = settings_.mounter;
  call.deadline = limit;
  call.connection = connection;
  Result<Reply> reply = co_await rpc_client_.call(std::move(call), interruption);
  if (!reply) {
    co_return reply.error();
  }
  std::optional<CompoundResult> answer =
      CompoundResult::read(std::move(reply->results), compound.essential_count());
  if (!answer) {
    co_return bad_reply_error();
  }
  co_return std::move(*answer);
}

AsyncResult<void> Session::await_ready(Interruption* interruption,
                                       std::optional<TimePoint> deadline, bool for_queued_data) {
  while (!ready_) {
    if (const std::optional<FileError> failure = reason_to_end(interruption, deadline)) {
      co_return *failure;
    }
    if (refusal_ && !for_queued_data) {
      co_return FileError{*refusal_};
    }
    const auto limit = deadline ? std::optional(*deadline - scheduler_.now()) : std::nullopt;
    co_await changed_.wait(interruption, limit);
  }
  co_return {};
}

std::optional<TimePoint> Session::deadline_for(const CallOptions& options, TimePoint since) const {
  if (options.deadline || options.persistent || !settings_.timeout) {
    return options.deadline;
  }
  return since + *settings_.timeout;
}

std::optional<FileError> Session::reason_to_end(Interruption* interruption,
                                                std::optional<TimePoint> deadline) const {
  if (stopped_) {
    return FileError{ESHUTDOWN};
  }
  if (interrupted(interruption)) {
    return FileError{EINTR};
  }
  if (deadline && scheduler_.now() >= *deadline) {
    return FileError{settings_.timeout_error};
  }
  return std::nullopt;
}

void Session::stop() {
  stopped_ = true;
  ready_ = false;
  if (const std::shared_ptr<Instance> instance = std::exchange(instance_, nullptr)) {
    instance->retire();
  }
  for (Interruption* interruption : background_stops_) {
    interruption->request();
  }
  changed_.notify_all();
  stopping_.notify_all();
}

Async<void> Session::finish() {
  stop();
  co_await background_.join();
}

void Session::begin_epoch() {
  ++epoch_;
  revise();
}

void Session::install(const wire::SessionId& id, const wire::ChannelAttrs& limits) {
  if (!stopped_) {
    limits_ = limits;
    last_renewed_ = scheduler_.now();
    instance_ = std::make_shared<Instance>(
        Instance{this, id, epoch_, SlotTable(scheduler_, limits.maxrequests)});
  }
}

void Session::resume() {
  ready_ = instance_ != nullptr;
  refusal_.reset();
  changed_.notify_all();
}

void Session::refuse_calls(int number) {
  refusal_ = number;
  changed_.notify_all();
}

void Session::lose() {
  if (const std::shared_ptr<Instance> instance = std::exchange(instance_, nullptr)) {
    instance->retire();
    ready_ = false;
    recovery_handler_->on_session_lost();
  }
}

void Session::lose(const Instance& instance) {
  if (instance.owner != nullptr) {
    lose();
  }
}

void Session::limit_slots(std::uint32_t highest) {
  if (instance_) {
    instance_->slots.limit_to(highest);
  }
}

std::optional<wire::SessionId> Session::id() const {
  return instance_ ? std::optional(instance_->id) : std::nullopt;
}

}  // namespace rpcrdma::client::v4
