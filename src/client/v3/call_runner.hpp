#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "client/rpc/async_rpc_client.hpp"
#include "client/rpc/busy_log.hpp"
#include "client/v3/conversions.hpp"

namespace rpcrdma::client::v3 {

/// Sends NFSv3 calls and those of its side programs, and retries them after JUKEBOX.
class CallRunner {
 public:
  /// `rpc_client` must outlive it. A call that times out fails with `timeout_error`.
  CallRunner(AsyncRpcClient& rpc_client, int timeout_error, std::shared_ptr<Logger> logger)
      : rpc_client_(rpc_client),
        timeout_error_(timeout_error),
        busy_log_(rpc_client.clock(), std::move(logger)),
        last_heard_(rpc_client.clock().now()) {}

  /// Makes one call, and gives its results to `convert` if they say that it worked.
  template <typename Procedure, typename Value, typename Convert>
  AsyncResult<Value> call(const Caller& caller, typename Procedure::Arguments arguments,
                          Convert convert, Fence fence = nullptr) {
    if (std::ranges::find(absent_programs_, Procedure::kProgram) != absent_programs_.end()) {
      co_return FileError{EOPNOTSUPP};
    }
    const Call model = nfs::make_call<Procedure>(arguments);
    const FileResult<Message> reply = co_await exchange(caller, model, fence);
    if (!reply) {
      co_return reply.error();
    }
    auto results = nfs::decode<typename Procedure::Results>(*reply);
    if (!results) {
      co_return FileError{EIO};
    }
    co_return convert(*results);
  }

  AsyncRpcClient& rpc_client() const noexcept { return rpc_client_; }
  TimePoint last_heard() const noexcept { return last_heard_; }
  bool is_server_busy() const { return busy_log_.is_busy(); }

 private:
  AsyncResult<Message> exchange(const Caller& caller, const Call& model, const Fence& fence);

  AsyncRpcClient& rpc_client_;
  int timeout_error_;
  BusyLog busy_log_;
  TimePoint last_heard_;
  std::vector<std::uint32_t>
      absent_programs_;  ///< The side programs that the server turned out to lack.
};

}  // namespace rpcrdma::client::v3
