#include "lib/tirpc/connection_handle.hpp"

#include <fmt/core.h>

#include <cstring>
#include <span>
#include <utility>

#include "rpcrdma/xdr.hpp"

namespace rpcrdma::tirpc {
namespace {

/// Puts the credentials back as they came, for libtirpc to decode. `into` has MAX_AUTH_BYTES.
void restore_credentials(const Request& request, opaque_auth& into) {
  const std::optional<Credentials>& credentials = request.credentials();
  if (!credentials) {
    into.oa_flavor = AUTH_NONE;
    into.oa_length = 0;
    return;
  }
  XdrWriter body;
  body.put_u32(0);  // The stamp.
  body.put_string(request.machine_name());
  body.put_u32(credentials->uid);
  body.put_u32(credentials->gid);
  body.put_u32(static_cast<std::uint32_t>(credentials->groups.size()));
  for (const std::uint32_t group : credentials->groups) {
    body.put_u32(group);
  }
  into.oa_flavor = AUTH_SYS;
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

}  // namespace

const struct SVCXPRT::xp_ops ConnectionHandle::kOperations{
    .xp_recv = [](SVCXPRT* xprt, rpc_msg* header) noexcept -> bool_t {
      return of(xprt).receive(*header) ? TRUE : FALSE;
    },
    .xp_stat =
        [](SVCXPRT* xprt) noexcept {
          of(xprt).end_call();
          return XPRT_IDLE;
        },
    .xp_getargs = [](SVCXPRT* xprt, xdrproc_t routine, void* arguments) noexcept -> bool_t {
      const std::optional<Request>& call = of(xprt).current_;
      return call && decode(call->arguments(), routine, arguments) ? TRUE : FALSE;
    },
    .xp_reply = [](SVCXPRT* xprt, rpc_msg* message) noexcept -> bool_t {
      return of(xprt).reply(message->rm_reply) ? TRUE : FALSE;
    },
    .xp_freeargs = [](SVCXPRT*, xdrproc_t routine,
                      void* arguments) noexcept { return release(routine, arguments); },
    .xp_destroy = [](SVCXPRT* xprt) noexcept { std::exchange(of(xprt).on_destroy_, {})(); }};

ConnectionHandle::ConnectionHandle(const SVCXPRT& listener, CallQueue& queue, UniqueFd name,
                                   const Address& peer, Task on_destroy)
    : queue_(queue), name_(std::move(name)), on_destroy_(std::move(on_destroy)), xprt_(listener) {
  xprt_.xp_fd = name_.get();
  xprt_.xp_port = 0;
  xprt_.xp_ops = &kOperations;
  xprt_.xp_p1 = this;
  xprt_.xp_p3 = &extension_;

  // For svc_getrpccaller, and for the older svc_getcaller.
  xprt_.xp_rtaddr = caller_.assign(peer);
  xprt_.xp_addrlen = static_cast<int>(xprt_.xp_rtaddr.len);
  std::memcpy(&xprt_.xp_raddr, xprt_.xp_rtaddr.buf, sizeof xprt_.xp_raddr);
  xprt_register(&xprt_);
}

ConnectionHandle::~ConnectionHandle() { xprt_unregister(&xprt_); }

void ConnectionHandle::run(Request request) {
  current_.emplace(std::move(request));
  svc_getreq_common(xprt_.xp_fd);
}

bool ConnectionHandle::receive(rpc_msg& header) const {
  if (!current_) {
    return false;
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
  return true;
}

/// After a failure the call still awaits its answer: rpcgen's code goes on to svcerr_systemerr.
bool ConnectionHandle::reply(const reply_body& reply) {
  if (!current_) {
    set_last_error("no call awaits a reply");
    return false;
  }
  if (reply.rp_stat != MSG_ACCEPTED || reply.rp_acpt.ar_stat != SUCCESS) {
    queue_.run_and_flush([&] { current_->refuse(to_refusal(reply)); });
    current_.reset();
    return true;
  }
  std::optional<Message> results =
      encode(reply.rp_acpt.ar_results.proc, reply.rp_acpt.ar_results.where);
  if (!results) {
    set_last_error("the results break a limit of their XDR type");
    return false;
  }
  if (results->size() > kMaxResultsSize) {
    set_last_error(fmt::format("the results are {} bytes and the limit is {}", results->size(),
                               kMaxResultsSize));
    return false;
  }
  if (current_->transport() == Transport::tcp) {
    results = spare_a_copy(std::move(*results));
  }
  queue_.run_and_flush([&] { current_->reply(std::move(*results)); });
  current_.reset();
  return true;
}

void ConnectionHandle::end_call() {
  if (current_) {
    queue_.run_and_flush([this] { current_.reset(); });
  }
}

}  // namespace rpcrdma::tirpc
