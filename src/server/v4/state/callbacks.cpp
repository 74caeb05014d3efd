#include "server/v4/state/callbacks.hpp"

namespace rpcrdma::server::v4 {

namespace callback = wire::callback;

Call encode_callback(const state::Callback& callback) {
  XdrWriter writer;
  nfs::Encoder{writer}(
      callback::CompoundCall{.minorversion = callback.minor_version, .count = 2},
      callback::Sequence::kNumber,
      callback::Sequence::Arguments{.slot = {callback.session, callback.channel.seqid}},
      callback::NotifyLock::kNumber, callback.notification);
  return {.program = callback.channel.program,
          .version = callback::kVersion,
          .procedure = wire::kCompoundProcedure,
          .credentials = callback.channel.credentials,
          .arguments = writer.finish(),
          .deadline = std::chrono::seconds(15)};
}

state::CallbackOutcome outcome_of(const Result<Reply>& reply) {
  using state::CallbackOutcome;
  if (!reply) {
    const ErrorCode code = reply.error().code;
    return code == ErrorCode::unreachable || code == ErrorCode::timed_out
               ? CallbackOutcome::lost
               : CallbackOutcome::refused;
  }
  XdrReader reader(reply->results);
  wire::CompoundReply header;
  callback::Opcode first{};
  Status status{};
  nfs::Decoder{reader}(header, first, status);
  // The Linux client answers a retransmission from CB_SEQUENCE itself.
  const bool used_number = status == Status::ok || status == Status::retry_uncached_rep ||
                           status == Status::seq_false_retry;
  return reader.ok() && first == callback::Opcode::sequence && used_number
             ? CallbackOutcome::delivered
             : CallbackOutcome::refused;
}

}  // namespace rpcrdma::server::v4
