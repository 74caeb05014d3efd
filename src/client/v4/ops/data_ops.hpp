#pragma once

#include <cstddef>
#include <cstdint>

#include "client/protocol/data_ops.hpp"
#include "client/v4/ops/compound_runner.hpp"
#include "client/v4/ops/message_sizes.hpp"

namespace rpcrdma::client::v4 {

/// READ, WRITE and COMMIT. A call that cannot be delivered is retried with less data.
class V4DataOps final : public DataOps {
 public:
  V4DataOps(CompoundRunner& calls, MessageSizes& sizes) : calls_(calls), sizes_(sizes) {}

  AsyncResult<DataRead> read(const Caller& caller, const FileHandle& file, std::uint64_t offset,
                             std::size_t size) override;
  AsyncResult<DataWritten> write(const Caller& caller, const FileHandle& file, std::uint64_t offset,
                                 const Buffer& data, Stability stability, Fence fence) override;
  AsyncResult<Committed> commit(const Caller& caller, const FileHandle& file) override;
  AsyncResult<DataWritten> write_and_set(const Caller& caller, const FileHandle& file,
                                         std::uint64_t offset, const Buffer& data,
                                         const AttributeChanges& changes, Fence fence) override;

 private:
  AsyncResult<DataRead> send_read(const Caller& caller, const FileHandle& file,
                                  std::uint64_t offset, std::size_t size);
  AsyncResult<DataWritten> send_write(const Caller& caller, const FileHandle& file,
                                      std::uint64_t offset, const Buffer& data, Stability stability,
                                      Fence fence, const AttributeChanges* changes = nullptr);

  CompoundRunner& calls_;
  MessageSizes& sizes_;
};

}  // namespace rpcrdma::client::v4
