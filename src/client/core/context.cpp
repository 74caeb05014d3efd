#include "client/core/context.hpp"

namespace rpcrdma::client {

AsyncResult<Receipt::Outcome> Context::earlier_outcome(const Caller& caller) const {
  if (!caller.receipt || !caller.receipt->is_inherited()) {
    co_return Receipt::Outcome::none;
  }
  const FileResult<void> settled =
      co_await journal().await_settled(caller.interruption, settings.soft_timeout);
  if (!settled) {
    co_return settled.error();
  }
  co_return caller.receipt->outcome();
}

}  // namespace rpcrdma::client
