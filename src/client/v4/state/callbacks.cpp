#include "client/v4/state/callbacks.hpp"

#include "client/v4/conversions.hpp"
#include "nfs/v4/callbacks.hpp"

namespace rpcrdma::client::v4 {
namespace {

namespace callback = wire::callback;

/// Answers one CB_COMPOUND.
class CallbackRun {
 public:
  CallbackRun(CallbackTargets* targets, XdrReader& arguments)
      : targets_(targets), arguments_(arguments) {}

  Message answer(const callback::CompoundCall& call) {
    wire::CompoundReply header{.tag = call.tag};
    if (targets_ != nullptr && call.minorversion != targets_->session.minor_version()) {
      header.status = Status::minor_vers_mismatch;
    } else if (call.count > kMaxCallbackOperations) {
      header.status = Status::too_many_ops;
    }
    while (header.status == Status::ok && header.count < call.count) {
      header.status = run_next(call.minorversion, header.count++ == 0);
    }
    XdrWriter reply;
    nfs::Encoder{reply}(header);
    reply.put_fixed(results_.finish().stream.bytes());
    return reply.finish();
  }

 private:
  Status run_next(std::uint32_t minor_version, bool is_first) {
    using enum callback::Opcode;
    const auto opcode = static_cast<callback::Opcode>(arguments_.get_u32());
    const bool is_known =
        opcode >= getattr && (opcode < offload || (opcode == offload && minor_version >= 2));
    nfs::Encoder{results_}(is_known ? opcode : illegal);
    if (!is_known) {
      return conclude(arguments_.ok() ? Status::op_illegal : Status::badxdr);
    }
    if (is_first != (opcode == sequence)) {
      return conclude(is_first ? Status::op_not_in_session : Status::sequence_pos);
    }
    if (opcode == getattr) {
      return give_attributes();
    }
    return is_first ? begin_sequence() : conclude(run(opcode));
  }

  /// Every callback that we act on may run twice. So no sequence number is kept.
  Status begin_sequence() {
    const auto call = nfs::decode<callback::Sequence::Arguments>(arguments_);
    if (!call) {
      return conclude(Status::badxdr);
    }
    if (targets_ == nullptr || targets_->session.id() != call->slot.sessionid) {
      return conclude(Status::badsession);
    }
    if (call->slot.slotid != 0) {
      return conclude(Status::badslot);
    }
    nfs::Encoder{results_}(
        callback::Sequence::Results{.slot = {call->slot.sessionid, call->slot.sequenceid}});
    return Status::ok;
  }

  Status give_attributes() {
    const auto call = nfs::decode<callback::Getattr::Arguments>(arguments_);
    const auto view = call ? targets_->delegations.view(from_wire(call->file)) : std::nullopt;
    if (!view) {
      return conclude(call ? Status::badhandle : Status::badxdr);
    }
    callback::Getattr::Results results{
        .attributes = {.change = view->change_attr, .size = view->size}};
    results.attributes.keep_only(call->attr_request);
    nfs::Encoder{results_}(results);
    return Status::ok;
  }

  Status run(callback::Opcode opcode) {
    switch (opcode) {
      case callback::Opcode::notify_lock:
        if (const auto notice = nfs::decode<callback::NotifyLock::Arguments>(arguments_)) {
          targets_->locks.notice(from_wire(notice->file), notice->lock_owner.name);
        }
        break;
      case callback::Opcode::recall_slot:
        if (const auto recall = nfs::decode<callback::RecallSlot::Arguments>(arguments_)) {
          targets_->session.limit_slots(recall->target_highest_slotid);
        }
        break;
      case callback::Opcode::recall_any:
        if (const auto recall = nfs::decode<callback::RecallAny::Arguments>(arguments_)) {
          const std::uint32_t mask = recall->type_mask.empty() ? 0 : recall->type_mask.front();
          targets_->delegations.recall_any(recall->objects_to_keep,
                                           (mask & callback::kRecallAnyRead) != 0,
                                           (mask & callback::kRecallAnyWrite) != 0);
        }
        break;
      case callback::Opcode::recall:
        if (const auto recall = nfs::decode<callback::Recall::Arguments>(arguments_)) {
          return targets_->delegations.recall(from_wire(recall->file), recall->stateid);
        }
        break;
      default:
        return Status::notsupp;
    }
    return arguments_.ok() ? Status::ok : Status::badxdr;
  }

  Status conclude(Status status) {
    nfs::Encoder{results_}(status);
    return status;
  }

  CallbackTargets* targets_;
  XdrReader& arguments_;
  XdrWriter results_;
};

}  // namespace

Program callback_program(std::weak_ptr<CallbackTargets> targets) {
  Program program{kCallbackProgram, callback::kVersion};
  program.procedures[wire::kCompoundProcedure].handler = [weak =
                                                              std::move(targets)](Request request) {
    XdrReader arguments(request.arguments());
    if (const auto call = nfs::decode<callback::CompoundCall>(arguments)) {
      request.reply(CallbackRun(weak.lock().get(), arguments).answer(*call));
    } else {
      request.refuse(Refusal::bad_arguments);
    }
  };
  return program;
}

}  // namespace rpcrdma::client::v4
