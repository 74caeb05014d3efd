#pragma once

#include "rpcrdma/call.hpp"
#include "server/v4/state/rules.hpp"

// A callback as it travels: CB_SEQUENCE, and then CB_NOTIFY_LOCK.
namespace rpcrdma::server::v4 {

Call encode_callback(const state::Callback& callback);
state::CallbackOutcome outcome_of(const Result<Reply>& reply);

}  // namespace rpcrdma::server::v4
