#include "client/rpc/call_failures.hpp"

namespace rpcrdma::client {

FileError file_error_of(const Error& error, const AsyncRpcClient& rpc_client, int timeout_error) {
  switch (error.code) {
    case ErrorCode::cancelled:
      return {rpc_client.closed() ? ESHUTDOWN : EINTR};
    case ErrorCode::timed_out:
      return {timeout_error};
    case ErrorCode::denied:
      return {EACCES};
    case ErrorCode::procedure_unavailable:
      return {EOPNOTSUPP};
    default:
      return {.number = EIO, .undeliverable = error.code == ErrorCode::undeliverable};
  }
}

bool lacks_program(const Error& error) {
  return error.code == ErrorCode::program_unavailable ||
         error.code == ErrorCode::version_unavailable;
}

Error bad_reply_error() { return {ErrorCode::bad_reply, EPROTO, "its answer makes no sense"}; }

bool should_retry_smaller(const AsyncRpcClient& rpc_client, TransferSize& limit,
                          std::size_t failed_size, FileError failure) {
  if (!failure.undeliverable) {
    return false;
  }
  const ClientStatus status = rpc_client.status();
  return limit.fall_back_from(
      failed_size, status.connections.empty() ? 0 : status.connections.front().inline_size);
}

}  // namespace rpcrdma::client
