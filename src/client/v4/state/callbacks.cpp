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
    return is_first ? begin_sequence() : conclude(run(opcode));
  }

  /// Every callback that we act on is a hint, and may run twice. So no sequence number is kept.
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
      // We hold no delegation: any that the server gives is already on its way back.
      case callback::Opcode::recall_any:
        (void)arguments_.get_u32();
        (void)nfs::decode<wire::Bitmap>(arguments_);
        break;
      case callback::Opcode::recall:
        return Status::bad_stateid;
      case callback::Opcode::getattr:
        return Status::badhandle;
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
