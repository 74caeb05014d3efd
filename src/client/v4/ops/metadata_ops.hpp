#pragma once

#include <string>

#include "client/protocol/metadata_ops.hpp"
#include "client/v4/ops/compound_runner.hpp"

namespace rpcrdma::client::v4 {

/// GETATTR, SETATTR, ACCESS and READLINK.
class V4MetadataOps final : public MetadataOps {
 public:
  explicit V4MetadataOps(CompoundRunner& calls) : calls_(calls) {}

  AsyncResult<Attributes> get_attributes(const Caller& caller, const FileHandle& file) override;
  AsyncResult<MaybeAttributes> set_attributes(const Caller& caller, const FileHandle& file,
                                              const AttributeChanges& changes,
                                              Fence fence) override;
  AsyncResult<AccessResult> access(const Caller& caller, const FileHandle& file,
                                   bool is_directory) override;
  AsyncResult<std::string> read_link(const Caller& caller, const FileHandle& link) override;
  AsyncResult<Space> space(const Caller& caller, const FileHandle& file) override;

 private:
  CompoundRunner& calls_;
};

}  // namespace rpcrdma::client::v4
