#pragma once

// Messages as single buffers, for tests that play one end of a connection by hand.

#include <cstdlib>

#include "lib/rpc/rpc_message.hpp"
#include "lib/transport/rdma/protocol/header.hpp"

namespace rpcrdma::sim {

/// The transport header followed by the plain XDR form of `body`.
inline Buffer rdma_message(const transport::TransportHeader& header, const Message& body = {}) {
  Buffer whole = Buffer::allocate(header.size() + body.size());
  body.copy_to({transport::encode_header(header, whole.data()), body.size()});
  return whole;
}

/// The RPC header and the arguments. The call must not be too large.
inline Message call_message(rpc::Xid xid, const Call& call, std::string_view host_name) {
  rpc::EncodedCall encoded(nullptr, xid);
  if (!encoded.encode(call, host_name)) {
    std::abort();
  }
  return prepend(encoded.message.header, encoded.message.body);
}

inline Message reply_message(rpc::Xid xid, const Message& results) {
  return prepend(rpc::encode_success(xid), results);
}

/// The call, or the reply that turns it down.
inline Result<rpc::DecodedCall, Buffer> decoded_call(Message call) {
  rpc::DecodedCall decoded;
  if (const auto outcome = rpc::decode_call(std::move(call), decoded); !outcome) {
    return outcome.error().share();
  }
  return decoded;
}

inline Result<Message> results_of(Message reply) {
  if (const Result<void> outcome = rpc::decode_reply(reply); !outcome) {
    return outcome.error();
  }
  return reply;
}

}  // namespace rpcrdma::sim
