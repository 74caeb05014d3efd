#pragma once

#include <string>

#include "client/protocol/metadata_ops.hpp"
#include "client/v3/call_runner.hpp"

namespace rpcrdma::client::v3 {

/// GETATTR, SETATTR, ACCESS, READLINK and FSSTAT (RFC 1813).
class V3MetadataOps final : public MetadataOps {
 public:
  explicit V3MetadataOps(CallRunner& calls) : calls_(calls) {}

  AsyncResult<Attributes> get_attributes(const Caller& caller, const FileHandle& file) override;
  AsyncResult<MaybeAttributes> set_attributes(const Caller& caller, const FileHandle& file,
                                              const AttributeChanges& changes,
                                              Fence fence) override;
  AsyncResult<AccessResult> access(const Caller& caller, const FileHandle& file,
                                   bool is_directory) override;
  AsyncResult<std::string> read_link(const Caller& caller, const FileHandle& link) override;
  AsyncResult<Space> space(const Caller& caller, const FileHandle& file) override;

 private:
  CallRunner& calls_;
};

}  // namespace rpcrdma::client::v3
