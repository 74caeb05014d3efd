#pragma once

// The headers of RPC version 2 (RFC 5531 §9), with AUTH_NONE and AUTH_SYS.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "lib/transport/channel.hpp"
#include "rpcrdma/call.hpp"
#include "rpcrdma/program.hpp"

namespace rpcrdma::rpc {

using transport::Xid;

/// The call as a transport takes it, or `too_large`.
Result<transport::OutgoingCall> encode_call(Xid xid, const Call& call, std::string_view host_name);

/// The results, or the error that the reply stands for. The transport has checked the envelope.
Result<Message> decode_reply(Message reply);

struct DecodedCall {
  Xid xid = 0;
  std::uint32_t program = 0;
  std::uint32_t version = 0;
  std::uint32_t procedure = 0;
  std::optional<Credentials> credentials;
  Message arguments;
  std::string_view machine_name;  ///< It lies in the storage of `header`.
  Buffer header;
};

/// The call, or the reply that turns it down.
Result<DecodedCall, Buffer> decode_call(Message call);

Message encode_success(Xid xid, const Message& results);
Buffer encode_refusal(Xid xid, Refusal refusal);
Buffer encode_refusal(Xid xid, const Error& error);
Buffer encode_no_program(Xid xid);
Buffer encode_no_version(Xid xid, std::uint32_t lowest, std::uint32_t highest);
Buffer encode_no_procedure(Xid xid);

}  // namespace rpcrdma::rpc
