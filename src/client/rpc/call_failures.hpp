#pragma once

#include <cstddef>

#include "client/rpc/async_rpc_client.hpp"
#include "client/rpc/transfer_size.hpp"

/// What a call that got no results means, in any NFS version.
namespace rpcrdma::client {

/// A call that timed out fails with `timeout_error`.
FileError file_error_of(const Error& error, const AsyncRpcClient& rpc_client, int timeout_error);

bool lacks_program(const Error& error);

/// For a reply that cannot be decoded, or that contradicts itself.
Error bad_reply_error();

/// Whether a call of `failed_size` is worth making again with the size that `limit` now gives.
bool should_retry_smaller(const AsyncRpcClient& rpc_client, TransferSize& limit,
                          std::size_t failed_size, FileError failure);

}  // namespace rpcrdma::client
