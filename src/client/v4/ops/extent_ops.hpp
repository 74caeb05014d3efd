#pragma once

#include <cstdint>

#include "client/protocol/extent_ops.hpp"
#include "client/protocol/metadata_ops.hpp"
#include "client/v4/ops/compound_runner.hpp"
#include "client/v4/ops/message_sizes.hpp"

namespace rpcrdma::client::v4 {

/// SEEK, ALLOCATE, DEALLOCATE and COPY (RFC 7862).
class V4ExtentOps final : public ExtentOps {
 public:
  V4ExtentOps(CompoundRunner& calls, MessageSizes& sizes, MetadataOps& metadata_ops)
      : calls_(calls), sizes_(sizes), metadata_ops_(metadata_ops) {}

  AsyncResult<std::uint64_t> seek(const Caller& caller, const FileHandle& file,
                                  std::uint64_t offset, SeekTarget target) override;
  AsyncResult<MaybeAttributes> change_space(const Caller& caller, const FileHandle& file,
                                            SpaceChange change, std::uint64_t offset,
                                            std::uint64_t size, Fence fence) override;
  AsyncResult<Copied> copy(const CopyEnd& source, const CopyEnd& target, std::uint64_t size,
                           Fence fence) override;

 private:
  AsyncResult<Copied> send_copy(const CopyEnd& source, const CopyEnd& target, std::uint64_t size,
                                Fence fence);

  CompoundRunner& calls_;
  MessageSizes& sizes_;
  MetadataOps& metadata_ops_;
};

}  // namespace rpcrdma::client::v4
