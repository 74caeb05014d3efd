#pragma once

#include <cstddef>
#include <cstdint>

#include "client/protocol/server_info.hpp"
#include "client/rpc/transfer_size.hpp"
#include "client/v4/state/session.hpp"

namespace rpcrdma::client::v4 {

/// How much one call may carry, within the limits of the export, the session and the transport.
class MessageSizes {
 public:
  MessageSizes(const AsyncRpcClient& rpc_client, const Session& session, const Limits& limits);

  Limits limits() const;

  /// The size to ask of READDIR and LISTXATTRS.
  std::size_t page_size() const;

  /// Whether a call of `size` that failed is worth making again with the size that is now given.
  bool should_retry_read(std::size_t size, FileError error) {
    return should_retry_smaller(rpc_client_, read_size_, size, error);
  }
  bool should_retry_write(std::size_t size, FileError error) {
    return should_retry_smaller(rpc_client_, write_size_, size, error);
  }
  std::size_t read_size() const { return read_size_.get(); }
  std::size_t write_size() const { return write_size_.get(); }

 private:
  const AsyncRpcClient& rpc_client_;
  const Session& session_;
  std::uint64_t max_file_size_;
  TransferSize read_size_;
  TransferSize write_size_;
};

}  // namespace rpcrdma::client::v4
