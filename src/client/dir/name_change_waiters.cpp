#include "client/dir/name_change_waiters.hpp"

namespace rpcrdma::client {

AsyncResult<void> NameChangeWaiters::await_zero(const Caller& caller, const std::size_t& count) {
  while (count > 0) {
    if (interrupted(caller.interruption)) {
      co_return FileError{EINTR};
    }
    co_await changed_.wait(caller.interruption);
  }
  co_return {};
}

}  // namespace rpcrdma::client
