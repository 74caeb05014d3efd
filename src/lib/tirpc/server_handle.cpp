// The listener's SVCXPRT. A thread of its own drives its connections and queues their calls; an
// eventfd, which svc_run polls, counts the queue.

#include <fmt/core.h>
#include <sys/eventfd.h>

#include <cerrno>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "lib/tirpc/common.hpp"
#include "lib/tirpc/connection_handle.hpp"
#include "rpcrdma/server.hpp"
#include "support/errors.hpp"
#include "support/executor.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::tirpc {
namespace {

/// Further calls get SYSTEM_ERR.
constexpr std::size_t kMaxQueuedCalls = 65536;

/// How long svc_destroy lets replies take to leave.
constexpr Duration kLingerTime = std::chrono::seconds(2);

class ServerHandle {
 public:
  explicit ServerHandle(std::unique_ptr<EventLoop> loop)
      : loop_(std::move(loop)), server_(*loop_, {.logger = make_logger()}) {}
  ServerHandle(const ServerHandle&) = delete;
  ServerHandle& operator=(const ServerHandle&) = delete;
  ~ServerHandle();

  static ServerHandle& of(SVCXPRT* xprt) { return *static_cast<ServerHandle*>(xprt->xp_p1); }

  Result<SVCXPRT*> start(const Url& url);

  /// Handles the first item in the queue.
  void serve_next();

  /// Called from inside a procedure, it takes effect when the procedure has returned.
  void destroy();

 private:
  /// A call, or with none, the end of its connection.
  struct QueueItem {
    ConnectionId connection = 0;
    std::optional<Request> request;
  };

  void enqueue(QueueItem item);
  void run(Request request);
  void destroy_connection(ConnectionId connection);

  std::unique_ptr<EventLoop> loop_;
  UniqueFd queued_count_;
  std::mutex mutex_;
  std::deque<QueueItem> queue_;  ///< Guarded by the mutex.

  /// Loop's thread only. The open connections that have queued a call. Only their closes are
  /// queued, which bounds the number of closes in the queue.
  std::set<ConnectionId> callers_;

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
  BackgroundJob thread_;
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
  queued_count_.reset(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE));
  if (!queued_count_) {
    return errno_error(errno, "cannot create an eventfd");
  }
  // Procedures written for TCP never expect a call twice, and our clients do retransmit.
  server_.serve_others(
      {.handler = [this](Request request) { enqueue({request.connection(), std::move(request)}); },
       .run_once = true});
  server_.watch([this](const ConnectionEvent& event) {
    if (event.kind == ConnectionEvent::Kind::closed) {
      enqueue({event.connection.id});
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
  auto thread = BackgroundJob::start("rpcrdma", [&loop = *loop_] { loop.run(); });
  if (!thread) {
    return thread.error();
  }
  thread_ = std::move(*thread);

  const Address local = Address::parse(url.host, listener->url.port).value();
  netid_ = netid_of(url.transport, local.family());
  xprt_ = {.xp_fd = queued_count_.get(),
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
  if (thread_) {
    server_.stop(kLingerTime, [this] { loop_->stop(); });
  }
}

void ServerHandle::destroy() {
  destroy_pending_ = true;
  if (!is_in_procedure_) {
    xprt_unregister(&xprt_);
    delete this;
  }
}

void ServerHandle::enqueue(QueueItem item) {
  const std::scoped_lock lock(mutex_);
  if (item.request ? queue_.size() < kMaxQueuedCalls : callers_.erase(item.connection) > 0) {
    if (item.request) {
      callers_.insert(item.connection);
    }
    queue_.push_back(std::move(item));
    ::eventfd_write(queued_count_.get(), 1);
  }
}

void ServerHandle::serve_next() {
  if (eventfd_t one = 0; ::eventfd_read(queued_count_.get(), &one) != 0) {
    return;
  }
  std::unique_lock lock(mutex_);
  QueueItem item = std::move(queue_.front());
  queue_.pop_front();
  lock.unlock();
  if (!item.request) {
    destroy_connection(item.connection);
    return;
  }
  const bool was_in_procedure = std::exchange(is_in_procedure_, true);
  run(std::move(*item.request));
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
    connections_.try_emplace(id, xprt_, std::move(name), request.peer(),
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
