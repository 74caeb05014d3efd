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

  static ServerHandle& of(SVCXPRT* face) { return *static_cast<ServerHandle*>(face->xp_p1); }

  Result<SVCXPRT*> start(const Url& url);

  /// Attends to the first thing in the queue.
  void attend();

  /// From inside a procedure, it takes effect when that has returned.
  void destroy();

 private:
  /// A call, or with none, the end of its connection.
  struct Arrival {
    ConnectionId connection = 0;
    std::optional<Request> request;
  };

  void enqueue(Arrival arrival);
  void run(Request request);
  void dismiss(ConnectionId connection);

  std::unique_ptr<EventLoop> loop_;
  UniqueFd queued_count_;
  std::mutex mutex_;
  std::deque<Arrival> queue_;  ///< Guarded by the mutex.

  /// The loop's. Open connections that have queued a call: only their ends are queued, which bounds
  /// those.
  std::set<ConnectionId> callers_;

  // These belong to the thread in svc_run.
  std::map<ConnectionId, ConnectionHandle> connections_;
  std::vector<ConnectionId> dismissed_;  ///< While a procedure ran, which may be using them.
  bool is_in_procedure_ = false;
  bool is_doomed_ = false;
  SVCXPRT face_{};
  SVCXPRT_EXT extension_{};
  std::string netid_;
  NetAddress local_;

  /// It ends before the queue, so that calls which never ran go unanswered, and are sent again.
  Server server_;
  BackgroundJob thread_;
};

constexpr struct SVCXPRT::xp_ops kServerOperations{
    .xp_recv = [](SVCXPRT* face, rpc_msg*) noexcept -> bool_t {
      ServerHandle::of(face).attend();
      return FALSE;
    },
    // Even with more in the queue, so that other handles get their turns.
    .xp_stat = [](SVCXPRT*) noexcept { return XPRT_IDLE; },
    .xp_getargs = [](SVCXPRT*, xdrproc_t, void*) noexcept -> bool_t { return FALSE; },
    .xp_reply = [](SVCXPRT*, rpc_msg*) noexcept -> bool_t { return FALSE; },
    .xp_freeargs = [](SVCXPRT*, xdrproc_t routine,
                      void* arguments) noexcept { return release(routine, arguments); },
    .xp_destroy = [](SVCXPRT* face) noexcept { ServerHandle::of(face).destroy(); }};

constexpr struct SVCXPRT::xp_ops2 kServerControls{
    .xp_control = [](SVCXPRT*, u_int, void*) noexcept -> bool_t { return FALSE; }};

Result<SVCXPRT*> ServerHandle::start(const Url& url) {
  queued_count_.reset(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE));
  if (!queued_count_) {
    return errno_error(errno, "cannot create an eventfd");
  }
  // Procedures written for TCP never expect a call twice, and our clients do send them again.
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
  face_ = {.xp_fd = queued_count_.get(),
           .xp_port = local.port(),
           .xp_ops = &kServerOperations,
           .xp_ops2 = &kServerControls,
           .xp_netid = netid_.data(),
           .xp_ltaddr = local_.assign(local),
           .xp_p1 = this,
           .xp_p3 = &extension_};
  xprt_register(&face_);
  return &face_;
}

ServerHandle::~ServerHandle() {
  connections_.clear();
  if (thread_) {
    server_.stop(kLingerTime, [this] { loop_->stop(); });
  }
}

void ServerHandle::destroy() {
  is_doomed_ = true;
  if (!is_in_procedure_) {
    xprt_unregister(&face_);
    delete this;
  }
}

void ServerHandle::enqueue(Arrival arrival) {
  const std::scoped_lock lock(mutex_);
  if (arrival.request ? queue_.size() < kMaxQueuedCalls : callers_.erase(arrival.connection) > 0) {
    if (arrival.request) {
      callers_.insert(arrival.connection);
    }
    queue_.push_back(std::move(arrival));
    ::eventfd_write(queued_count_.get(), 1);
  }
}

void ServerHandle::attend() {
  if (eventfd_t one = 0; ::eventfd_read(queued_count_.get(), &one) != 0) {
    return;
  }
  std::unique_lock lock(mutex_);
  Arrival arrival = std::move(queue_.front());
  queue_.pop_front();
  lock.unlock();
  if (!arrival.request) {
    dismiss(arrival.connection);
    return;
  }
  const bool was_in_procedure = std::exchange(is_in_procedure_, true);
  run(std::move(*arrival.request));
  is_in_procedure_ = was_in_procedure;
  for (const ConnectionId connection : std::exchange(dismissed_, {})) {
    dismiss(connection);
  }
  if (is_doomed_) {
    destroy();
  }
}

void ServerHandle::dismiss(ConnectionId connection) {
  if (is_in_procedure_) {
    dismissed_.push_back(connection);
  } else {
    connections_.erase(connection);
  }
}

void ServerHandle::run(Request request) {
  const ConnectionId id = request.connection();
  if (!connections_.contains(id)) {
    UniqueFd name(::eventfd(0, EFD_CLOEXEC));
    if (!name) {
      remember_error(errno_error(errno, "cannot create an eventfd").message);
      return;
    }
    connections_.try_emplace(id, face_, std::move(name), request.peer(),
                             [this, id] { dismiss(id); });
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
  Result<SVCXPRT*> face = handle->start(*url);
  if (face) {
    std::ignore = handle.release();  // To svc_destroy.
  }
  return face;
}

}  // namespace
}  // namespace rpcrdma::tirpc

SVCXPRT* rpcrdma_svc_create(const char* url) {
  const rpcrdma::Result<SVCXPRT*> face = rpcrdma::tirpc::create_server(url);
  if (face) {
    return *face;
  }
  rpcrdma::tirpc::remember_error(face.error().message);
  errno = face.error().number;
  return nullptr;
}
