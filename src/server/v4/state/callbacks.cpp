#include "server/v4/state/callbacks.hpp"

namespace rpcrdma::server::v4 {

namespace callback = wire::callback;

namespace {

callback::Opcode opcode_of(const state::Callback::Operation& operation) {
  constexpr std::array kInOrder{callback::NotifyLock::kNumber, callback::Recall::kNumber,
                                callback::Getattr::kNumber, callback::RecallAny::kNumber};
  static_assert(kInOrder.size() == std::variant_size_v<state::Callback::Operation>);
  return kInOrder[operation.index()];
}

}  // namespace

Call encode_callback(const state::Callback& callback) {
  XdrWriter writer;
  nfs::Encoder{writer}(
      callback::CompoundCall{.minorversion = callback.minor_version, .count = 2},
      callback::Sequence::kNumber,
      callback::Sequence::Arguments{.slot = {callback.session, callback.channel.seqid},
                                    .referring_call_lists = callback.referring},
      opcode_of(callback.operation));
  std::visit(nfs::Encoder{writer}, callback.operation);
  return {.program = callback.channel.program,
          .version = callback::kVersion,
          .procedure = wire::kCompoundProcedure,
          .credentials = callback.channel.credentials,
          .arguments = writer.finish(),
          .deadline = std::chrono::seconds(15)};
}

state::CallbackReply decode_callback_reply(const state::Callback& callback,
                                           const Result<Reply>& reply) {
  using state::CallbackOutcome;
  if (!reply) {
    const ErrorCode code = reply.error().code;
    return {code == ErrorCode::unreachable || code == ErrorCode::timed_out
                ? CallbackOutcome::lost
                : CallbackOutcome::refused};
  }
  XdrReader reader(reply->results);
  wire::CompoundReply header;
  callback::Opcode opcode{};
  callback::Sequence::Results sequence;
  nfs::Decoder{reader}(header, opcode, sequence);
  // The Linux client answers a retransmission from CB_SEQUENCE itself.
  const bool used_number = sequence.status == Status::ok ||
                           sequence.status == Status::retry_uncached_rep ||
                           sequence.status == Status::seq_false_retry;
  if (!reader.ok() || opcode != callback::Opcode::sequence || !used_number) {
    return {CallbackOutcome::refused};
  }
  callback::Getattr::Results results;
  if (callback.query) {
    nfs::Decoder{reader}(opcode, results);
  } else {
    nfs::Decoder{reader}(opcode, results.status);
  }
  if (!reader.ok() || opcode != opcode_of(callback.operation)) {
    return {CallbackOutcome::delivered};
  }
  return {CallbackOutcome::delivered, results.status, std::move(results.attributes)};
}

}  // namespace rpcrdma::server::v4
