#include "client/v3/call_runner.hpp"

#include <chrono>

#include "client/rpc/call_failures.hpp"
#include "nfs/v3/acl_hints.hpp"

namespace rpcrdma::client::v3 {
namespace {

constexpr Duration kFirstRetryDelay = std::chrono::milliseconds(10);

constexpr Duration kLongestRetryDelay = std::chrono::seconds(5);

/// Every procedure's results begin with their status.
nfs::Status status_of(const Reply& reply) {
  return static_cast<nfs::Status>(XdrReader(reply.results).get_u32());
}

template <typename... Procedures>
bool is_one_of(const Call& call) {
  return ((call.program == Procedures::kProgram && call.procedure == Procedures::kNumber) || ...);
}

/// Whether the call changes nothing, so that any path may carry it a second time.
bool is_idempotent(const Call& call) {
  return is_one_of<wire::Getattr, wire::Lookup, wire::Access, wire::Readlink, wire::Read,
                   wire::Readdir, wire::Readdirplus, wire::Fsstat, wire::Fsinfo, wire::Commit,
                   nfs::acl3::Getacl, nfs::acl_hints::FindPlain>(call);
}

Call copy_with_credentials(const Call& model, const Caller& caller) {
  Call copy{model.program,           model.version,          model.procedure,    caller.credentials,
            model.arguments.share(), model.max_results_size, model.max_bulk_size};
  copy.may_move = is_idempotent(model);
  return copy;
}

/// The RPC client numbers its other calls itself, and refuses an XID that one of those has.
constexpr int kMaxXidClashes = 1024;

/// The record goes before the fence, or a successor could send the call again after a newer one.
struct Unsettled {
  Fence fence;
  Record saved;
};

std::shared_ptr<Unsettled> save_if_needed(AsyncRpcClient& rpc_client, Call& call,
                                          const Caller& caller, const Fence& fence) {
  if (call.may_move || rpc_client.journal().arena() == nullptr) {
    return nullptr;
  }
  call.xid = rpc_client.next_xid();
  return std::allocate_shared<Unsettled>(
      RecyclingAllocator<Unsettled>(),
      Unsettled{fence, save_call(rpc_client.journal(), call, caller)});
}

Receipt::Outcome outcome_of(const Reply& reply) {
  if (status_of(reply) == nfs::Status::ok) {
    return Receipt::Outcome::done;
  }
  return reply.resent ? Receipt::Outcome::in_doubt : Receipt::Outcome::none;
}

}  // namespace

AsyncResult<Message> CallRunner::exchange(const Caller& caller, const Call& model,
                                          const Fence& fence) {
  if (!rpc_client_.journal().is_settled()) {
    const FileResult<void> settled = co_await rpc_client_.await_settled(caller.interruption);
    if (!settled) {
      co_return FileError{settled.error().number == EINTR ? EINTR : timeout_error_};
    }
  }
  bool retransmitted = false;
  int xid_clashes = 0;
  Duration paused{};
  for (Duration delay = kFirstRetryDelay;; delay = std::min(2 * delay, kLongestRetryDelay)) {
    Call call = copy_with_credentials(model, caller);
    const std::shared_ptr<Unsettled> unsettled = save_if_needed(rpc_client_, call, caller, fence);
    const Fence held = unsettled && fence ? unsettled : fence;
    auto reply = co_await rpc_client_.call(std::move(call), caller.interruption, held);
    if (unsettled && reply) {
      note_outcome(caller, outcome_of(*reply));
      unsettled->saved.erase();
    }
    if (reply) {
      retransmitted = retransmitted || reply->resent;
      const nfs::Status status = status_of(*reply);
      if (status != nfs::Status::jukebox) {
        last_heard_ = rpc_client_.clock().now();
        if (status == nfs::Status::ok) {
          co_return std::move(reply->results);
        }
        co_return FileError{nfs::errno_from_status(status), retransmitted};
      }
      busy_log_.note(paused, "a request to wait (JUKEBOX)");
    } else if (model.program != wire::kProgram && lacks_program(reply.error())) {
      std::erase(absent_programs_, model.program);
      absent_programs_.push_back(model.program);
      co_return FileError{EOPNOTSUPP};
    } else if (unsettled && reply.error().code == ErrorCode::invalid_argument &&
               ++xid_clashes < kMaxXidClashes) {
      continue;
    } else if (reply.error().code != ErrorCode::overloaded) {
      co_return file_error_of(reply.error(), rpc_client_, timeout_error_);
    }
    reply = Reply();  // Free the reply's registered memory before waiting.
    co_await rpc_client_.pause(caller.interruption, delay);
    paused += delay;
  }
}

}  // namespace rpcrdma::client::v3
