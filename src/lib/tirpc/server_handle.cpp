// The listener's SVCXPRT, whose descriptor tells svc_run that a call is queued.

#include <fmt/core.h>
#include <sys/eventfd.h>

#include <cerrno>
#include <map>
#include <utility>
#include <vector>

#include "lib/tirpc/call_queue.hpp"
#include "lib/tirpc/common.hpp"
#include "lib/tirpc/connection_handle.hpp"
#include "rpcrdma/server.hpp"
#include "support/errors.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::tirpc {
namespace {

/// How long svc_destroy lets replies take to leave.
constexpr Duration kLingerTime = std::chrono::seconds(2);

class ServerHandle {
 public:
  explicit ServerHandle(std::unique_ptr<EventLoop> loop)
      : loop_(std::move(loop)), queue_(*loop_), server_(*loop_, {.logger = make_logger()}) {}
  ServerHandle(const ServerHandle&) = delete;
  ServerHandle& operator=(const ServerHandle&) = delete;
  ~ServerHandle();

  static ServerHandle& of(SVCXPRT* xprt) { return *static_cast<ServerHandle*>(xprt->xp_p1); }

  Result<SVCXPRT*> start(const Url& url);

  /// Handles the first item in the queue, if there is one.
  void serve_next();

  /// Called from inside a procedure, it takes effect when the procedure has returned.
  void destroy();

 private:
  void run(Request request);
  void destroy_connection(ConnectionId connection);

  std::unique_ptr<EventLoop> loop_;
  CallQueue queue_;

  // These belong to the thread in svc_run.
  std::map<ConnectionId, ConnectionHandle> connections_;
  /// Handles to destroy once the running procedure, which may use them, returns.
  std::vector<ConnectionId> to_destroy_;
  bool is_in_procedure_ = false;
  bool destroy_pending_ = false;
  SVCXPRT xprt_{};
  SVCXPRT_EXT extension_{};
  std::string netid_;
  NetAddress local_;

  /// Destroyed before the queue, so that calls which never ran go unanswered, and are
  /// retransmitted.
  Server server_;
};

constexpr struct SVCXPRT::xp_ops kServerOperations{
    .xp_recv = [](SVCXPRT* xprt, rpc_msg*) noexcept -> bool_t {
      ServerHandle::of(xprt).serve_next();
      return FALSE;
    },
    // Even with more in the queue, so that other handles get their turns.
    .xp_stat = [](SVCXPRT*) noexcept { return XPRT_IDLE; },
    .xp_getargs = [](SVCXPRT*, xdrproc_t, void*) noexcept -> bool_t { return FALSE; },
    .xp_reply = [](SVCXPRT*, rpc_msg*) noexcept -> bool_t { return FALSE; },
    .xp_freeargs = [](SVCXPRT*, xdrproc_t routine,
                      void* arguments) noexcept { return release(routine, arguments); },
    .xp_destroy = [](SVCXPRT* xprt) noexcept { ServerHandle::of(xprt).destroy(); }};

constexpr struct SVCXPRT::xp_ops2 kServerControls{
    .xp_control = [](SVCXPRT*, u_int, void*) noexcept -> bool_t { return FALSE; }};

Result<SVCXPRT*> ServerHandle::start(const Url& url) {
  // Procedures written for TCP never expect a call twice, and our clients do retransmit.
  server_.serve_others(
      {.handler =
           [this](Request request) { queue_.push({request.connection(), std::move(request)}); },
       .run_once = true});
  server_.watch([this](const ConnectionEvent& event) {
    if (event.kind == ConnectionEvent::Kind::closed) {
      queue_.push({event.connection.id});
    }
  });
  const Result<ListenerStatus> listener = server_.listen(url);
  if (!listener) {
    return listener.error();
  }
  if (!listener->listening) {
    return Error{ErrorCode::no_device, ENODEV,
                 fmt::format("cannot listen on {}: {}", url.to_string(), listener->problem)};
  }
  if (const Result<void> started = queue_.start(); !started) {
    return started.error();
  }

  const Address local = Address::parse(url.host, listener->url.port).value();
  netid_ = netid_of(url.transport, local.family());
  xprt_ = {.xp_fd = queue_.descriptor(),
           .xp_port = local.port(),
           .xp_ops = &kServerOperations,
           .xp_ops2 = &kServerControls,
           .xp_netid = netid_.data(),
           .xp_ltaddr = local_.assign(local),
           .xp_p1 = this,
           .xp_p3 = &extension_};
  xprt_register(&xprt_);
  return &xprt_;
}

ServerHandle::~ServerHandle() {
  connections_.clear();
  if (queue_.has_started()) {
    server_.stop(kLingerTime, [this] { queue_.finish(); });
    queue_.wait();
  }
}

void ServerHandle::destroy() {
  destroy_pending_ = true;
  if (!is_in_procedure_) {
    xprt_unregister(&xprt_);
    delete this;
  }
}

void ServerHandle::serve_next() {
  std::optional<CallQueue::Item> item = queue_.next();
  if (!item) {
    return;
  }
  if (!item->request) {
    destroy_connection(item->connection);
    return;
  }
  const bool was_in_procedure = std::exchange(is_in_procedure_, true);
  run(std::move(*item->request));
  is_in_procedure_ = was_in_procedure;
  for (const ConnectionId connection : std::exchange(to_destroy_, {})) {
    destroy_connection(connection);
  }
  if (destroy_pending_) {
    destroy();
  }
}

void ServerHandle::destroy_connection(ConnectionId connection) {
  if (is_in_procedure_) {
    to_destroy_.push_back(connection);
  } else {
    connections_.erase(connection);
  }
}

void ServerHandle::run(Request request) {
  const ConnectionId id = request.connection();
  if (!connections_.contains(id)) {
    UniqueFd name(::eventfd(0, EFD_CLOEXEC));
    if (!name) {
      set_last_error(errno_error(errno, "cannot create an eventfd").message);
      return;
    }
    connections_.try_emplace(id, xprt_, queue_, std::move(name), request.peer(),
                             [this, id] { destroy_connection(id); });
  }
  connections_.at(id).run(std::move(request));
}

Result<SVCXPRT*> create_server(const char* text) {
  const Result<Url> url = parse_url(text);
  if (!url) {
    return url.error();
  }
  auto loop = EventLoop::create();
  if (!loop) {
    return loop.error();
  }
  auto handle = std::make_unique<ServerHandle>(std::move(*loop));
  Result<SVCXPRT*> xprt = handle->start(*url);
  if (xprt) {
    std::ignore = handle.release();  // To svc_destroy.
  }
  return xprt;
}

}  // namespace
}  // namespace rpcrdma::tirpc

SVCXPRT* rpcrdma_svc_create(const char* url) {
  const rpcrdma::Result<SVCXPRT*> xprt = rpcrdma::tirpc::create_server(url);
  if (xprt) {
    return *xprt;
  }
  rpcrdma::tirpc::set_last_error(xprt.error().message);
  errno = xprt.error().number;
  return nullptr;
}
