#pragma once

#include "rpcrdma/call.hpp"
#include "server/v4/state/transitions.hpp"

// Encoding a callback (CB_SEQUENCE, then CB_NOTIFY_LOCK) and decoding its reply.
namespace rpcrdma::server::v4 {

Call encode_callback(const state::Callback& callback);
state::CallbackOutcome outcome_of(const Result<Reply>& reply);

}  // namespace rpcrdma::server::v4
