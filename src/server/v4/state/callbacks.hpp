#pragma once

#include "rpcrdma/call.hpp"
#include "server/v4/state/transitions.hpp"

// Encoding a callback (CB_SEQUENCE, then one operation) and decoding its reply.
namespace rpcrdma::server::v4 {

Call encode_callback(const state::Callback& callback);
state::CallbackReply decode_callback_reply(const state::Callback& callback,
                                           const Result<Reply>& reply);

}  // namespace rpcrdma::server::v4
