#pragma once

#include <optional>

#include "lib/tirpc/call_queue.hpp"
#include "lib/tirpc/common.hpp"
#include "rpcrdma/program.hpp"
#include "support/unique_fd.hpp"

// This header needs libtirpc's other headers first.
#include <rpc/svc_mt.h>

namespace rpcrdma::tirpc {

/// The SVCXPRT that procedures see as `rq_xprt`. Each connection has its own, as with libtirpc's
/// TCP, so that a reply can never go to another client. It belongs to the thread in svc_run.
class ConnectionHandle {
 public:
  /// libtirpc finds a handle by its descriptor. `name` is a descriptor that is never readable.
  /// `on_destroy` is what svc_destroy does. It must not destroy this inside run().
  ConnectionHandle(const SVCXPRT& listener, CallQueue& queue, UniqueFd name, const Address& peer,
                   Task on_destroy);
  ConnectionHandle(const ConnectionHandle&) = delete;
  ConnectionHandle& operator=(const ConnectionHandle&) = delete;
  ~ConnectionHandle();

  /// Has libtirpc run the call's procedure.
  void run(Request request);

 private:
  static const struct SVCXPRT::xp_ops kOperations;

  static ConnectionHandle& of(SVCXPRT* xprt) {
    return *static_cast<ConnectionHandle*>(xprt->xp_p1);
  }

  bool receive(rpc_msg& header) const;
  bool reply(const reply_body& reply);

  /// RDMA needs an answer to every call, so one that its procedure left unanswered gets SYSTEM_ERR.
  void end_call();

  CallQueue& queue_;
  UniqueFd name_;
  Task on_destroy_;
  std::optional<Request> current_;
  SVCXPRT xprt_;
  SVCXPRT_EXT extension_{};
  NetAddress caller_;
};

}  // namespace rpcrdma::tirpc
