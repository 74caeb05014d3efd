// A CLIENT has no thread: whoever is inside clnt_call drives its loop.

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <mutex>
#include <random>

#include "lib/tirpc/common.hpp"
#include "rpcrdma/client.hpp"
#include "rpcrdma/xdr.hpp"

namespace rpcrdma::tirpc {
namespace {

/// What rpcgen's stubs ask for.
constexpr timeval kUsualTimeout{25, 0};

bool is_valid(const timeval& time) {
  constexpr time_t kMostSeconds = 100'000'000;
  return time.tv_sec >= 0 && time.tv_sec <= kMostSeconds && time.tv_usec >= 0 &&
         time.tv_usec <= 1'000'000;
}

Duration to_duration(const timeval& time) {
  return std::chrono::seconds(time.tv_sec) + std::chrono::microseconds(time.tv_usec);
}

rpc_err to_rpc_err(const Error& error) {
  const auto with_errno = [](clnt_stat status, int number) {
    return rpc_err{status, {.RE_errno = number}};
  };
  switch (error.code) {
    case ErrorCode::timed_out:
      return {RPC_TIMEDOUT};
    case ErrorCode::denied:
      // The peer chose the number, and libtirpc indexes a table with it.
      return {RPC_AUTHERROR,
              {.RE_why = static_cast<auth_stat>(
                   std::min<std::uint32_t>(error.auth_status, AUTH_FAILED))}};
    case ErrorCode::program_unavailable:
      return {RPC_PROGUNAVAIL};
    case ErrorCode::version_unavailable:
      return {RPC_PROGVERSMISMATCH, {.RE_vers = {error.versions.lowest, error.versions.highest}}};
    case ErrorCode::procedure_unavailable:
      return {RPC_PROCUNAVAIL};
    case ErrorCode::bad_arguments:
      return {RPC_CANTDECODEARGS};
    case ErrorCode::bad_reply:
      return {RPC_CANTDECODERES};
    case ErrorCode::server_fault:
      return with_errno(RPC_SYSTEMERROR, error.number);
    case ErrorCode::undeliverable:
      return with_errno(RPC_CANTRECV, error.number);
    default:
      return with_errno(RPC_CANTSEND, error.number);
  }
}

/// False for a flavor that the library cannot send.
bool set_credentials(Call& call, const AUTH* auth) {
  if (auth == nullptr || auth->ah_cred.oa_flavor == AUTH_NONE) {
    return true;
  }
  XdrReader reader(std::as_bytes(std::span(auth->ah_cred.oa_base, auth->ah_cred.oa_length)));
  reader.get_u32();  // The stamp.
  call.machine_name = reader.get_string(MAX_MACHINE_NAME);
  call.credentials = {.uid = reader.get_u32(), .gid = reader.get_u32()};
  call.credentials->groups.resize(std::min<std::size_t>(reader.get_u32(), Credentials::kMaxGroups));
  for (std::uint32_t& group : call.credentials->groups) {
    group = reader.get_u32();
  }
  return auth->ah_cred.oa_flavor == AUTH_SYS && reader.ok();
}

class ClientHandle {
 public:
  ClientHandle(std::unique_ptr<EventLoop> loop, const Url& server, rpcprog_t program,
               rpcvers_t version)
      : loop_(std::move(loop)),
        // Only the caller's timeout applies. The library must not retransmit a call that is merely
        // slow.
        client_(*loop_, server,
                {.logger = make_logger(),
                 .reserved_port = true,
                 .reply_timeout = std::chrono::hours(24)}),
        program_(program),
        version_(version) {}

  static ClientHandle& of(CLIENT* clnt) { return *static_cast<ClientHandle*>(clnt->cl_private); }

  Result<CLIENT*> connect();
  clnt_stat call(rpcproc_t procedure, xdrproc_t put, void* arguments, xdrproc_t get, void* results,
                 timeval timeout);
  bool control(u_int request, void* value);

  rpc_err error() {
    const std::scoped_lock lock(mutex_);
    return error_;
  }

 private:
  clnt_stat fail(rpc_err error, std::string message) {
    set_last_error(std::move(message));
    error_ = error;
    return error.re_status;
  }

  void make_room();

  CLIENT clnt_{};
  std::string netid_;
  std::unique_ptr<EventLoop> loop_;
  Client client_;

  std::mutex mutex_;  ///< Guards the rest, and is held through a call.
  rpcprog_t program_;
  rpcvers_t version_;
  std::uint32_t last_xid_ = std::random_device()();
  timeval timeout_ = kUsualTimeout;
  bool timeout_is_set_ = false;  ///< By clnt_control, and then it overrides each call's own.
  bool has_timed_out_ = false;   ///< Whether the latest call timed out.
  u_int max_reply_ = kMaxResultsSize;
  NetAddress server_address_;
  rpc_err error_{};
};

// libtirpc wants it writable.
CLIENT::clnt_ops client_operations{
    .cl_call =
        [](CLIENT* clnt, rpcproc_t procedure, xdrproc_t put, void* arguments, xdrproc_t get,
           void* results, timeval timeout) noexcept {
          return ClientHandle::of(clnt).call(procedure, put, arguments, get, results, timeout);
        },
    .cl_abort = [](CLIENT*) noexcept {},
    .cl_geterr = [](CLIENT* clnt,
                    rpc_err* error) noexcept { *error = ClientHandle::of(clnt).error(); },
    .cl_freeres = [](CLIENT*, xdrproc_t routine,
                     void* results) noexcept { return release(routine, results); },
    .cl_destroy = [](CLIENT* clnt) noexcept { delete &ClientHandle::of(clnt); },
    .cl_control = [](CLIENT* clnt, u_int request, void* value) noexcept -> bool_t {
      return ClientHandle::of(clnt).control(request, value) ? TRUE : FALSE;
    }};

Result<CLIENT*> ClientHandle::connect() {
  if (const Result<void> connected = client_.connect_and_wait(); !connected) {
    return connected.error();
  }
  const ConnectionStatus connection = client_.status().connections.front();
  netid_ = netid_of(connection.transport, connection.peer.family());
  clnt_ = {.cl_auth = authnone_create(),
           .cl_ops = &client_operations,
           .cl_private = this,
           .cl_netid = netid_.data()};
  return &clnt_;
}

clnt_stat ClientHandle::call(rpcproc_t procedure, xdrproc_t put, void* arguments, xdrproc_t get,
                             void* results, timeval timeout) {
  const std::scoped_lock lock(mutex_);
  std::optional<Message> encoded = encode(put, arguments);
  if (!encoded) {
    return fail({RPC_CANTENCODEARGS}, "the arguments break a limit of their XDR type");
  }
  if (!timeout_is_set_ && is_valid(timeout) && timerisset(&timeout)) {
    timeout_ = timeout;
  }
  const bool wants_answer = timerisset(&timeout) && timerisset(&timeout_);
  Call call{.program = program_,
            .version = version_,
            .procedure = procedure,
            .arguments = spare_a_copy(std::move(*encoded)),
            .max_results_size = max_reply_,
            .deadline = to_duration(timerisset(&timeout_) ? timeout_ : kUsualTimeout),
            .xid = ++last_xid_};
  if (!set_credentials(call, clnt_.cl_auth)) {
    return fail({RPC_AUTHERROR, {.RE_why = AUTH_FAILED}},
                "only AUTH_NONE and AUTH_SYS can be sent");
  }
  if (has_timed_out_) {
    make_room();
  }
  const Result<Reply> reply = client_.call_and_wait(std::move(call));
  has_timed_out_ = !reply && reply.error().code == ErrorCode::timed_out;
  // No timeout means that no answer is wanted. It is awaited all the same, since nothing would move
  // the call once we had returned.
  if (!wants_answer && (reply || reply.error().code == ErrorCode::server_fault)) {
    error_ = {get == nullptr ? RPC_SUCCESS : RPC_TIMEDOUT};
    return error_.re_status;
  }
  if (!reply) {
    return fail(to_rpc_err(reply.error()), reply.error().message);
  }
  if (const std::size_t size = reply->results.size(); size > max_reply_) {
    return fail({RPC_CANTRECV, {.RE_errno = EMSGSIZE}},
                fmt::format("the reply is larger than the call left room for: {} bytes, and "
                            "RPCRDMA_CLSET_MAX_REPLY is {}",
                            size, max_reply_));
  }
  if (!decode(reply->results, get, results)) {
    return fail({RPC_CANTDECODERES}, "the results are not of their XDR type");
  }
  error_ = {RPC_SUCCESS};
  return RPC_SUCCESS;
}

/// A call that timed out keeps its credit and memory until a reply that may never come. Once such
/// calls leave none for another, only a new connection gives them back.
void ClientHandle::make_room() {
  const ConnectionStatus connection = client_.status().connections.front();
  const bool is_short = std::ranges::any_of(
      connection.waits, [](const WaitStatus& wait) { return wait.waiting > 0; });
  if (connection.in_flight > 0 && (connection.in_flight >= connection.slots || is_short)) {
    client_.reconnect();
  }
}

bool ClientHandle::control(u_int request, void* value) {
  if (request == CLSET_FD_CLOSE || request == CLSET_FD_NCLOSE || value == nullptr) {
    return request == CLSET_FD_CLOSE;
  }
  const std::scoped_lock lock(mutex_);
  auto* time = static_cast<timeval*>(value);
  auto* word = static_cast<std::uint32_t*>(value);
  switch (request) {
    case CLSET_TIMEOUT:
      if (!is_valid(*time)) {
        return false;
      }
      timeout_ = *time;
      timeout_is_set_ = true;
      return true;
    case RPCRDMA_CLSET_MAX_REPLY:
      if (*word > kMaxResultsSize) {
        return false;
      }
      max_reply_ = *word;
      return true;
    case CLGET_SVC_ADDR:
    case CLGET_SERVER_ADDR: {
      const netbuf address = server_address_.assign(client_.status().connections.front().peer);
      if (request == CLGET_SVC_ADDR) {
        *static_cast<netbuf*>(value) = address;
      } else {
        std::memcpy(value, address.buf, address.len);
      }
      return true;
    }
      // clang-format off
    case CLGET_TIMEOUT: *time = timeout_; return true;
    case RPCRDMA_CLGET_MAX_REPLY: *word = max_reply_; return true;
    case CLGET_XID: *word = last_xid_; return true;
    case CLSET_XID: last_xid_ = *word - 1; return true;
    case CLGET_PROG: *word = program_; return true;
    case CLSET_PROG: program_ = *word; return true;
    case CLGET_VERS: *word = version_; return true;
    case CLSET_VERS: version_ = *word; return true;
    default: return false;
      // clang-format on
  }
}

Result<CLIENT*> create_client(const char* text, rpcprog_t program, rpcvers_t version) {
  Result<Url> url = parse_url(text);
  if (!url) {
    return url.error();
  }
  auto loop = EventLoop::create();
  if (!loop) {
    return loop.error();
  }
  auto handle = std::make_unique<ClientHandle>(std::move(*loop), std::move(*url), program, version);
  Result<CLIENT*> clnt = handle->connect();
  if (clnt) {
    std::ignore = handle.release();  // To clnt_destroy.
  }
  return clnt;
}

}  // namespace
}  // namespace rpcrdma::tirpc

CLIENT* rpcrdma_clnt_create(const char* url, rpcprog_t program, rpcvers_t version) {
  using namespace rpcrdma;
  const Result<CLIENT*> clnt = tirpc::create_client(url, program, version);
  if (clnt) {
    return *clnt;
  }
  const Error& error = clnt.error();
  const clnt_stat status =
      error.code == ErrorCode::invalid_argument ? RPC_UNKNOWNPROTO : RPC_SYSTEMERROR;
  rpc_createerr = {status, {status, {.RE_errno = error.number}}};
  tirpc::set_last_error(error.message);
  return nullptr;
}
