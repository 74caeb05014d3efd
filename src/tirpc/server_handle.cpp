// One SVCXPRT stands for a listener and all its connections. A thread of its own drives them and
// queues their calls; an eventfd, which svc_run polls, counts the queue.

#include <fmt/core.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <deque>
#include <mutex>
#include <thread>

#include "rpcrdma/server.hpp"
#include "rpcrdma/xdr.hpp"
#include "support/errors.hpp"
#include "support/unique_fd.hpp"
#include "tirpc/common.hpp"

// It needs libtirpc's other headers first.
#include <rpc/svc_mt.h>

namespace rpcrdma::tirpc {
namespace {

/// Further calls get SYSTEM_ERR.
constexpr std::size_t kMaxQueuedCalls = 65536;

/// How long svc_destroy lets replies take to leave.
constexpr Duration kLingerTime = std::chrono::seconds(2);

/// Puts the credentials back as they came, for libtirpc to decode. `into` has MAX_AUTH_BYTES.
void restore_credentials(const Request& request, opaque_auth& into) {
  const std::optional<Credentials>& credentials = request.credentials();
  XdrWriter body;
  if (credentials) {
    body.put_u32(0);  // The stamp.
    body.put_string(request.machine_name());
    body.put_u32(credentials->uid);
    body.put_u32(credentials->gid);
    body.put_u32(static_cast<std::uint32_t>(credentials->groups.size()));
    for (const std::uint32_t group : credentials->groups) {
      body.put_u32(group);
    }
  }
  into.oa_flavor = credentials ? AUTH_SYS : AUTH_NONE;
  into.oa_length = static_cast<u_int>(
      body.finish().copy_to(std::as_writable_bytes(std::span(into.oa_base, MAX_AUTH_BYTES))));
}

/// What one of the svcerr functions asks for.
Error to_refusal(const reply_body& reply) {
  if (reply.rp_stat == MSG_DENIED) {
    return {.code = ErrorCode::denied, .auth_status = reply.rp_rjct.rj_why};
  }
  switch (const accepted_reply& accepted = reply.rp_acpt; accepted.ar_stat) {
    case PROG_UNAVAIL:
      return {ErrorCode::program_unavailable};
    case PROG_MISMATCH:
      return {.code = ErrorCode::version_unavailable,
              .versions = {accepted.ar_vers.low, accepted.ar_vers.high}};
    case PROC_UNAVAIL:
      return {ErrorCode::procedure_unavailable};
    case GARBAGE_ARGS:
      return {ErrorCode::bad_arguments};
    default:
      return {ErrorCode::server_fault};
  }
}

/// The program's signals are for its own threads.
Result<std::jthread> run_without_signals(EventLoop& loop) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);
  Result<std::jthread> thread = std::jthread();
  try {
    thread = std::jthread([&loop] { loop.run(); });
  } catch (const std::system_error& error) {
    thread = errno_error(error.code().value(), "cannot start a thread");
  }
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return thread;
}

class ServerHandle {
 public:
  explicit ServerHandle(std::unique_ptr<EventLoop> loop)
      : loop_(std::move(loop)), server_(*loop_, {.logger = make_logger()}) {}
  ServerHandle(const ServerHandle&) = delete;
  ServerHandle& operator=(const ServerHandle&) = delete;
  ~ServerHandle();

  static ServerHandle& of(SVCXPRT* face) { return *static_cast<ServerHandle*>(face->xp_p1); }

  Result<SVCXPRT*> start(const Url& url);
  bool receive(rpc_msg& header);
  bool reply(const reply_body& reply);

  bool get_arguments(xdrproc_t routine, void* arguments) const {
    return current_ && decode(current_->arguments(), routine, arguments);
  }

  /// RDMA needs an answer to every call, so one that its procedure left unanswered gets SYSTEM_ERR.
  void end_call() { current_.reset(); }

 private:
  void enqueue(Request request);

  std::unique_ptr<EventLoop> loop_;
  UniqueFd queued_count_;
  std::mutex mutex_;
  std::deque<Request> queue_;  ///< Guarded by the mutex.

  // These belong to the thread in svc_run.
  std::optional<Request> current_;
  SVCXPRT face_{};
  SVCXPRT_EXT extension_{};
  std::string netid_;
  NetAddress local_;
  NetAddress caller_;

  /// It ends before the queue, so that calls which never ran go unanswered, and are sent again.
  Server server_;
  std::jthread thread_;
};

constexpr struct SVCXPRT::xp_ops kServerOperations{
    .xp_recv = [](SVCXPRT* face, rpc_msg* header) noexcept -> bool_t {
      return ServerHandle::of(face).receive(*header) ? TRUE : FALSE;
    },
    .xp_stat =
        [](SVCXPRT* face) noexcept {
          ServerHandle::of(face).end_call();
          return XPRT_IDLE;  // Even with more in the queue, so that other handles get their turns.
        },
    .xp_getargs = [](SVCXPRT* face, xdrproc_t routine, void* arguments) noexcept -> bool_t {
      return ServerHandle::of(face).get_arguments(routine, arguments) ? TRUE : FALSE;
    },
    .xp_reply = [](SVCXPRT* face, rpc_msg* message) noexcept -> bool_t {
      return ServerHandle::of(face).reply(message->rm_reply) ? TRUE : FALSE;
    },
    .xp_freeargs = [](SVCXPRT*, xdrproc_t routine,
                      void* arguments) noexcept { return release(routine, arguments); },
    .xp_destroy =
        [](SVCXPRT* face) noexcept {
          xprt_unregister(face);
          delete &ServerHandle::of(face);
        }};

constexpr struct SVCXPRT::xp_ops2 kServerControls{
    .xp_control = [](SVCXPRT*, u_int, void*) noexcept -> bool_t { return FALSE; }};

Result<SVCXPRT*> ServerHandle::start(const Url& url) {
  queued_count_.reset(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE));
  if (!queued_count_) {
    return errno_error(errno, "cannot create an eventfd");
  }
  // Procedures written for TCP never expect a call twice, and our clients do send them again.
  server_.serve_others(
      {.handler = [this](Request request) { enqueue(std::move(request)); }, .run_once = true});
  const Result<ListenerStatus> listener = server_.listen(url);
  if (!listener) {
    return listener.error();
  }
  if (!listener->listening) {
    return Error{ErrorCode::no_device, ENODEV,
                 fmt::format("cannot listen on {}: {}", url.to_string(), listener->problem)};
  }
  Result<std::jthread> thread = run_without_signals(*loop_);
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
  end_call();
  if (thread_.joinable()) {
    server_.stop(kLingerTime, [this] { loop_->stop(); });
  }
}

void ServerHandle::enqueue(Request request) {
  const std::scoped_lock lock(mutex_);
  if (queue_.size() < kMaxQueuedCalls) {
    queue_.push_back(std::move(request));
    ::eventfd_write(queued_count_.get(), 1);
  }
}

bool ServerHandle::receive(rpc_msg& header) {
  if (eventfd_t one = 0; ::eventfd_read(queued_count_.get(), &one) != 0) {
    return false;
  }
  {
    const std::scoped_lock lock(mutex_);
    current_.emplace(std::move(queue_.front()));
    queue_.pop_front();
  }
  header.rm_xid = 0;
  header.rm_direction = CALL;
  call_body& call = header.rm_call;
  call.cb_rpcvers = RPC_MSG_VERSION;
  call.cb_prog = current_->program();
  call.cb_vers = current_->version();
  call.cb_proc = current_->procedure();
  restore_credentials(*current_, call.cb_cred);
  call.cb_verf.oa_flavor = AUTH_NONE;
  call.cb_verf.oa_length = 0;

  // For svc_getrpccaller, and for the older svc_getcaller.
  face_.xp_rtaddr = caller_.assign(current_->peer());
  face_.xp_addrlen = static_cast<int>(face_.xp_rtaddr.len);
  std::memcpy(&face_.xp_raddr, face_.xp_rtaddr.buf, sizeof face_.xp_raddr);
  return true;
}

/// After a failure the call still awaits its answer: rpcgen's code goes on to svcerr_systemerr.
bool ServerHandle::reply(const reply_body& reply) {
  if (!current_) {
    remember_error("no call awaits a reply");
    return false;
  }
  if (reply.rp_stat != MSG_ACCEPTED || reply.rp_acpt.ar_stat != SUCCESS) {
    current_->refuse(to_refusal(reply));
    end_call();
    return true;
  }
  std::optional<Message> results =
      encode(reply.rp_acpt.ar_results.proc, reply.rp_acpt.ar_results.where);
  if (!results) {
    remember_error("the results break a limit of their XDR type");
    return false;
  }
  if (results->size() > kMaxResultsSize) {
    remember_error(fmt::format("the results are {} bytes and the limit is {}", results->size(),
                               kMaxResultsSize));
    return false;
  }
  current_->reply(std::move(*results));
  end_call();
  return true;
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
