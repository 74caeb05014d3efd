#pragma once

#include <string>

#include "client/core/types.hpp"

namespace rpcrdma::client {

struct AccessResult {
  Rights rights = 0;
  MaybeAttributes attributes;
};

/// GETATTR, SETATTR, ACCESS, READLINK and FSSTAT, or what NFSv4 has in their place.
class MetadataOps {
 public:
  virtual ~MetadataOps() = default;

  virtual AsyncResult<Attributes> get_attributes(const Caller& caller, const FileHandle& file) = 0;
  virtual AsyncResult<MaybeAttributes> set_attributes(const Caller& caller, const FileHandle& file,
                                                      const AttributeChanges& changes,
                                                      Fence fence) = 0;
  virtual AsyncResult<AccessResult> access(const Caller& caller, const FileHandle& file,
                                           bool is_directory) = 0;
  virtual AsyncResult<std::string> read_link(const Caller& caller, const FileHandle& link) = 0;
  virtual AsyncResult<Space> space(const Caller& caller, const FileHandle& file) = 0;
};

}  // namespace rpcrdma::client
