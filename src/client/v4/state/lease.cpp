#include "client/v4/state/lease.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "client/core/random.hpp"
#include "client/rpc/mount_steps.hpp"
#include "nfs/v4/properties.hpp"
#include "support/wording.hpp"

namespace rpcrdma::client::v4 {
namespace {

constexpr Duration kDestroyTimeout = std::chrono::seconds(2);
constexpr Duration kFirstRecoveryPause = std::chrono::milliseconds(50);
constexpr Duration kLongestRecoveryPause = std::chrono::seconds(1);
constexpr Duration kTestStateidInterval = std::chrono::seconds(1);
constexpr Duration kBindInterval = std::chrono::seconds(10);

/// A server that is starting may refuse a session for a moment. After this long, calls fail.
constexpr Duration kRefusalTimeout = std::chrono::seconds(10);

constexpr std::uint32_t kLargestMessage = kMaxTransferSize + 4096;
constexpr wire::ChannelAttrs kWantedLimits{.maxrequestsize = kLargestMessage,
                                           .maxresponsesize = kLargestMessage,
                                           .maxresponsesize_cached = 3072,
                                           .maxoperations = 128,
                                           .maxrequests = 128};

/// Less than this could not carry our longest COMPOUND, or a page of data.
constexpr std::uint32_t kFewestOperations = 8;
constexpr std::uint32_t kSmallestMessage = 8192;

constexpr wire::ChannelAttrs kCallbackLimits{.maxrequestsize = 4096,
                                             .maxresponsesize = 4096,
                                             .maxoperations = kMaxCallbackOperations,
                                             .maxrequests = 1};

/// Two mounts must never share a co_ownerid, even in containers that share a host name (RFC 8881
/// §2.4).
std::string new_co_ownerid() {
  std::array<char, 65> host{};
  (void)::gethostname(host.data(), host.size() - 1);
  std::mt19937_64 random = seeded_at_random();
  return fmt::format("rpcrdma {} {:016x}{:016x}", host.data(), random(), random());
}

Error session_refusal(std::string_view operation, Status status) {
  if (status == Status::minor_vers_mismatch) {
    return {ErrorCode::version_unavailable, EPROTONOSUPPORT, "the server does not offer it"};
  }
  if (status == Status::acces || status == Status::perm) {
    return {ErrorCode::denied, EACCES, "the server denies access; check its exports"};
  }
  if (status == Status::delay || status == Status::grace) {
    return {ErrorCode::overloaded, EAGAIN,
            "the server has no room for another client now; see its log"};
  }
  return {ErrorCode::server_fault, EIO,
          fmt::format("the server answers {} with error {}; see its log", operation,
                      static_cast<std::uint32_t>(status))};
}

wire::CreateSession::Arguments create_session_arguments(wire::ClientId client,
                                                        std::uint32_t sequence) {
  wire::CreateSession::Arguments arguments{.clientid = client,
                                           .sequenceid = sequence,
                                           .flags = wire::kCreateSessionConnBackChan,
                                           .fore_chan_attrs = kWantedLimits,
                                           .back_chan_attrs = kCallbackLimits,
                                           .callbacks = {.cb_program = kCallbackProgram}};
  arguments.callbacks.sec_parms.push_back({.flavor = wire::CallbackFlavor::sys});
  return arguments;
}

Error lost_again() { return {ErrorCode::unreachable, ECONNRESET, "the server lost the session"}; }

/// False for a server that is merely unreachable or busy.
bool is_a_refusal(const Error& error) {
  return error.code != ErrorCode::timed_out && error.code != ErrorCode::overloaded &&
         error.code != ErrorCode::unreachable && error.code != ErrorCode::cancelled;
}

}  // namespace

Lease::Lease(AsyncRpcClient& rpc_client, Session& session, StateManager& state)
    : rpc_client_(rpc_client),
      session_(session),
      state_(state),
      callback_targets_(std::make_shared<CallbackTargets>(
          CallbackTargets{session, state.locks(), state.delegations()})),
      co_ownerid_(new_co_ownerid()),
      co_verifier_(seeded_at_random()()),
      renewal_(session.scheduler()) {
  session_.set_recovery_handler(*this);
  rpc_client_.serve(callback_program(callback_targets_));

  // The server may have stopped, and then nothing keeps its own programs from the files.
  rpc_client_.on_connection_lost([weak = std::weak_ptr(callback_targets_)] {
    if (const std::shared_ptr<CallbackTargets> targets = weak.lock()) {
      targets->delegations.doubt();
    }
  });
  state_.delegations().set_lease_length(length_);
}

Async<Result<void>> Lease::begin(std::uint32_t minor_version) {
  session_.set_minor_version(minor_version);
  const Caller mounter{session_.settings().mounter};
  recovering_ = true;
  Result<void> established = co_await establish(mounter);
  recovering_ = false;
  co_return established;
}

Async<Result<void>> Lease::establish(const Caller& task) {
  Result<void> step;
  if (!session_.id()) {
    step = co_await exchange_id(task);
    if (step) {
      step = co_await create_session(task);
    }
  }
  if (step) {
    step = co_await restore_state(task);
  }
  if (step && !session_.id()) {
    step = lost_again();
  }
  if (step) {
    session_.resume();
  }
  co_return step;
}

wire::ExchangeId::Arguments Lease::exchange_id_arguments() const {
  return {
      .co_verifier = co_verifier_, .co_ownerid = co_ownerid_, .flags = wire::kExchgidUseNonPnfs};
}

/// A server that still knows us gives the same client id again, and has kept our state.
Async<Result<void>> Lease::exchange_id(const Caller& task) {
  const wire::ExchangeId::Arguments arguments = exchange_id_arguments();
  const auto results = co_await session_.call_sessionless<wire::ExchangeId>(
      task.interruption, arguments, kStepDeadline);
  if (!results) {
    co_return results.error();
  }
  if (results->status != Status::ok) {
    co_return session_refusal(wire::ExchangeId::kName, results->status);
  }
  // The server's scope has changed. Take a new co_verifier, so that a server which we left earlier
  // sees a restarted client. Otherwise it would keep, and we would renew, locks that we have
  // reported as lost.
  const auto earlier_scope = std::exchange(scope_of_co_verifier_, results->server.scope);
  if (earlier_scope && earlier_scope != scope_of_co_verifier_) {
    ++co_verifier_;
    save();
    co_return lost_again();
  }
  server_ = results->server;
  if (client_ != results->clientid || (results->flags & wire::kExchgidConfirmedR) == 0) {
    client_ = results->clientid;
    create_session_sequence_ = results->sequenceid;
    latest_session_.reset();
    stage_ = Stage::reclaim;
    session_.begin_epoch();
  }
  save();
  co_return {};
}

Async<Result<void>> Lease::create_session(const Caller& task) {
  // If we gave the last session up ourselves, destroying it also stops its calls from running late.
  if (latest_session_) {
    const wire::SessionId old = *latest_session_;
    (void)co_await session_.call_sessionless<wire::DestroySession>(task.interruption, old,
                                                                   kStepDeadline);
  }
  const auto arguments = create_session_arguments(*client_, create_session_sequence_);
  const auto results = co_await session_.call_sessionless<wire::CreateSession>(
      task.interruption, arguments, kStepDeadline);
  if (!results) {
    co_return results.error();
  }
  if (results->status == Status::stale_clientid) {
    client_.reset();
    co_return lost_again();
  }
  if (results->status == Status::seq_misordered) {
    ++co_verifier_;  // Only a new client id can resynchronize the sequence.
    save();
  }
  if (results->status != Status::ok) {
    co_return session_refusal(wire::CreateSession::kName, results->status);
  }
  ++create_session_sequence_;
  latest_session_ = results->sessionid;
  wire::ChannelAttrs limits = results->fore_chan_attrs;
  if (limits.maxrequests == 0 || limits.maxoperations < kFewestOperations ||
      std::min(limits.maxrequestsize, limits.maxresponsesize) < kSmallestMessage) {
    co_return Error{ErrorCode::bad_reply, EPROTO, "the server's sessions are too small to use"};
  }
  limits.maxrequests = std::min(limits.maxrequests, kWantedLimits.maxrequests);
  limits.maxoperations = std::min(limits.maxoperations, kWantedLimits.maxoperations);
  has_backchannel_ = (results->flags & wire::kCreateSessionConnBackChan) != 0;
  session_.install(results->sessionid, limits);
  save();
  co_return {};
}

Async<Result<void>> Lease::restore_state(const Caller& task) {
  if (stage_ == Stage::reclaim) {
    std::optional<StateManager::Reclaimed> reclaimed = StateManager::Reclaimed();
    if (scope_of_state_ == server_.scope) {
      reclaimed = co_await state_.reclaim(task);
    } else {
      state_.lose_all("another server has taken this one's place");  // RFC 8881 §8.4.2.1
    }
    if (!reclaimed) {
      co_return lost_again();
    }
    reclaimed_ = *reclaimed;
    scope_of_state_ = server_.scope;
    stage_ = Stage::announce;
    save();
  }
  if (stage_ == Stage::announce) {
    Compound compound(wire::Opcode::reclaim_complete);
    compound.add<wire::ReclaimComplete>();
    const CallOptions options{.deadline = session_.scheduler().now() + kStepDeadline,
                              .for_recovery = true};
    const FileResult<CompoundResult> answer = co_await session_.call(task, compound, options);
    if (!answer) {
      co_return session_.id() ? Error{ErrorCode::timed_out, ETIMEDOUT, "the server gave no reply"}
                              : lost_again();
    }
    if (!answer->ok() && answer->status() != Status::complete_already) {
      co_return session_refusal(wire::ReclaimComplete::kName, answer->status());
    }
    stage_ = Stage::done;
    save();
  }
  co_return {};
}

void Lease::on_session_lost() {
  state_.delegations().doubt();
  if (!std::exchange(recovering_, true)) {
    session_.in_background([this](const Caller& task) { return recover(task); });
  }
}

Async<void> Lease::recover(const Caller& task) {
  const Scheduler& clock = session_.scheduler();
  const Epoch before = session_.epoch();
  std::optional<TimePoint> refused_since;
  bool refusing = false;
  Duration delayed{};
  Duration delay = std::max(recovered_at_ + recovery_gap_ - clock.now(), Duration::zero());
  for (;; delay = std::clamp(2 * delay, kFirstRecoveryPause, kLongestRecoveryPause)) {
    co_await session_.pause(task.interruption, delay);
    const Result<void> established = co_await establish(task);
    if (session_.stopped()) {
      co_return;
    }
    if (established) {
      break;
    }
    if (!is_a_refusal(established.error())) {
      refused_since.reset();
      // The RPC layer logs a silent server itself.
      if (established.error().code != ErrorCode::timed_out || session_.id()) {
        delayed += delay;
        session_.busy_log().note(delayed, "a request to wait, in place of a new session");
      }
    } else if (!refused_since) {
      refused_since = clock.now();
    } else if (clock.now() - *refused_since >= kRefusalTimeout && !std::exchange(refusing, true)) {
      session_.refuse_calls(established.error().code == ErrorCode::denied ? EACCES : EIO);
      session_.log(
          {.level = LogLevel::error,
           .event = "session_refused",
           .message = fmt::format("calls fail{} until the server gives a new session: {}",
                                  session_.settings().timeout ? "" : ", and queued data waits,",
                                  established.error().message)});
    }
  }
  recovering_ = false;
  renew_now();
  const bool was_short_lived = clock.now() - recovered_at_ < 2 * kLongestRecoveryPause;
  recovery_gap_ = std::clamp(was_short_lived ? 2 * recovery_gap_ : Duration(), kFirstRecoveryPause,
                             kLongestRecoveryPause);
  recovered_at_ = clock.now();
  if (std::exchange(is_rejoining_, false) && session_.epoch() == before) {
    co_return;
  }
  const StateManager::Reclaimed count =
      session_.epoch() == before ? StateManager::Reclaimed() : reclaimed_;
  session_.log({.level = LogLevel::info,
                .event = "session_replaced",
                .message = session_.epoch() == before
                               ? "the session was lost; the server has kept all opens and locks"
                               : fmt::format("the server had restarted, or the lease had run out; "
                                             "reclaimed {} and {}",
                                             format_count(count.opens, "open"),
                                             format_count(count.locks, "lock")),
                .fields = {{"opens", static_cast<std::int64_t>(count.opens)},
                           {"locks", static_cast<std::int64_t>(count.locks)}}});
}

void Lease::start_renewals(FileHandle root, const wire::Fattr& attributes) {
  root_ = std::move(root);
  note_length(attributes);
  session_.in_background([this](const Caller& task) { return renew(task); });
}

void Lease::note_length(const wire::Fattr& attributes) {
  constexpr std::uint32_t kLongestSeconds = 3600;
  if (attributes.lease_time) {
    length_ = std::chrono::seconds(std::clamp(*attributes.lease_time, 1U, kLongestSeconds));
    state_.delegations().set_lease_length(length_);
    save();
  }
}

/// A server that has restarted may have a shorter lease, even if it has kept our session.
void Lease::renew_now() {
  renewal_wanted_ = true;
  renewal_.notify_all();
}

/// Any call renews the lease, so a busy mount sends none of these.
Async<void> Lease::renew(const Caller& task) {
  const Scheduler& clock = session_.scheduler();
  TimePoint tried;
  while (!session_.stopped()) {
    const Duration left = std::max(tried, session_.last_renewed()) + length_ / 3 - clock.now();
    if (!std::exchange(renewal_wanted_, false) && left > Duration::zero()) {
      co_await renewal_.wait(task.interruption, left);
      continue;
    }
    tried = clock.now();
    Compound compound(wire::Opcode::sequence);
    compound.then_optional().putfh(root_).add<wire::Getattr>({wire::Attribute::lease_time});
    const CallOptions options{.persistent = true};
    FileResult<CompoundResult> answer = co_await session_.call(task, compound, options);
    if (const auto results = answer ? answer->take<wire::Getattr>() : std::nullopt) {
      note_length(results->attributes);
    }
  }
}

void Lease::on_status_flags(std::uint32_t flags) {
  constexpr std::uint32_t kRevoked = wire::kSeqExpiredAllStateRevoked |
                                     wire::kSeqExpiredSomeStateRevoked |
                                     wire::kSeqAdminStateRevoked;
  constexpr std::uint32_t kNoCallbacks =
      wire::kSeqCbPathDown | wire::kSeqCbPathDownSession | wire::kSeqBackchannelFault;
  constexpr std::uint32_t kUnsound =
      kRevoked | kNoCallbacks | wire::kSeqRecallableStateRevoked | wire::kSeqRestartReclaimNeeded;
  state_.delegations().set_sound(has_backchannel_ && (flags & kUnsound) == 0);
  if (flags == 0 || recovering_) {
    return;
  }
  const TimePoint now = session_.scheduler().now();
  if ((flags & wire::kSeqRestartReclaimNeeded) != 0) {
    client_.reset();
    session_.lose();
  } else if ((flags & kRevoked) != 0 && !std::exchange(testing_stateids_, true)) {
    session_.in_background([this](const Caller& task) { return test_stateids(task); });
  } else if ((flags & kNoCallbacks) != 0 && has_backchannel_ && now >= next_binding_) {
    next_binding_ = now + kBindInterval;
    session_.in_background([this](const Caller& task) { return bind(task, std::nullopt); });
  }
}

Async<void> Lease::test_stateids(const Caller& task) {
  co_await state_.test_stateids(task);
  co_await session_.pause(task.interruption, kTestStateidInterval);
  testing_stateids_ = false;
}

Async<void> Lease::end() {
  const Scheduler& clock = session_.scheduler();
  const TimePoint deadline = clock.now() + kDestroyTimeout;
  if (!recovering_) {
    state_.opens().close_all();
    state_.delegations().give_back_all();
    co_await state_.releases().drain(deadline - kDestroyTimeout / 2);
    state_.releases().abandon_returns();
    co_await state_.releases().drain(deadline - kDestroyTimeout / 4);
  }
  // A healthy session is not stopped yet, since only a connection that is bound to it may destroy
  // it.
  if (std::exchange(recovering_, true)) {
    session_.stop();
  }
  const bool is_busy = co_await destroy(deadline);
  if (is_busy) {
    co_await restart_as_new_client(deadline);
    (void)co_await destroy(deadline);
  }
  co_await session_.finish();
}

/// True if the server refuses because it still has state of ours.
Async<bool> Lease::destroy(TimePoint deadline) {
  const Scheduler& clock = session_.scheduler();
  if (const std::optional<wire::SessionId> id = std::exchange(latest_session_, std::nullopt)) {
    (void)co_await session_.call_sessionless<wire::DestroySession>(nullptr, *id,
                                                                   deadline - clock.now());
  }
  const std::optional<wire::ClientId> client = std::exchange(client_, std::nullopt);
  if (!client) {
    co_return false;
  }
  const auto results = co_await session_.call_sessionless<wire::DestroyClientid>(
      nullptr, *client, deadline - clock.now());
  co_return results && results->status == Status::clientid_busy;
}

/// A server drops all the state of a client that has restarted (RFC 8881 §8.4.1). That ends the
/// delegations that there was no time to return, and any whose grant never reached us. Otherwise
/// they would hold other clients up for a lease.
Async<void> Lease::restart_as_new_client(TimePoint deadline) {
  const Scheduler& clock = session_.scheduler();
  ++co_verifier_;
  const wire::ExchangeId::Arguments identity = exchange_id_arguments();
  const auto client = co_await session_.call_sessionless<wire::ExchangeId>(nullptr, identity,
                                                                           deadline - clock.now());
  if (!client || client->status != Status::ok) {
    co_return;
  }
  client_ = client->clientid;
  const auto arguments = create_session_arguments(client->clientid, client->sequenceid);
  const auto created = co_await session_.call_sessionless<wire::CreateSession>(
      nullptr, arguments, deadline - clock.now());
  if (created && created->status == Status::ok) {
    latest_session_ = created->sessionid;
  }
}

}  // namespace rpcrdma::client::v4
