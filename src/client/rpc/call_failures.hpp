#pragma once

#include <cstddef>

#include "client/rpc/channel.hpp"
#include "client/rpc/transfer_size.hpp"

/// What a call that got no results means, in any NFS version.
namespace rpcrdma::client {

/// A call that timed out fails with `timeout_error`.
Failure failure_of(const Error& error, const Channel& channel, int timeout_error);

bool lacks_program(const Error& error);

/// For a reply that cannot be decoded, or that contradicts itself.
Error senseless_answer();

/// Whether a call of `failed_size` is worth making again with the size that `limit` now gives.
bool falls_back(const Channel& channel, TransferSize& limit, std::size_t failed_size,
                Failure failure);

}  // namespace rpcrdma::client
