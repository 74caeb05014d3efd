#pragma once

#include <cstddef>
#include <cstdint>

#include "client/protocol/data_ops.hpp"
#include "client/rpc/transfer_size.hpp"
#include "client/v3/call_runner.hpp"

namespace rpcrdma::client::v3 {

/// READ, WRITE and COMMIT (RFC 1813). A call that cannot be delivered is retried with less data.
class V3DataOps final : public DataOps {
 public:
  V3DataOps(CallRunner& calls, TransferSize& read_size, TransferSize& write_size)
      : calls_(calls), read_size_(read_size), write_size_(write_size) {}

  AsyncResult<DataRead> read(const Caller& caller, const FileHandle& file, std::uint64_t offset,
                             std::size_t size) override;
  AsyncResult<DataWritten> write(const Caller& caller, const FileHandle& file, std::uint64_t offset,
                                 const Buffer& data, Stability stability, Fence fence) override;
  AsyncResult<Committed> commit(const Caller& caller, const FileHandle& file) override;

 private:
  AsyncResult<DataRead> send_read(const Caller& caller, const FileHandle& file,
                                  std::uint64_t offset, std::size_t size);
  AsyncResult<DataWritten> send_write(const Caller& caller, const FileHandle& file,
                                      std::uint64_t offset, const Buffer& data, Stability stability,
                                      Fence fence);

  CallRunner& calls_;
  TransferSize& read_size_;
  TransferSize& write_size_;
};

}  // namespace rpcrdma::client::v3
