#pragma once

#include <cstdint>

#include "client/core/types.hpp"

namespace rpcrdma::client {

/// One end of a copy.
struct CopyEnd {
  Caller caller;
  FileHandle file;
  std::uint64_t offset = 0;
};

struct Copied {
  std::uint64_t size = 0;      ///< No more than was asked, and zero only at the source's end.
  MaybeAttributes attributes;  ///< Of the target.
};

/// SEEK, ALLOCATE, DEALLOCATE and COPY of NFSv4.2 (RFC 7862). This base class is for a protocol
/// that lacks them: each call fails with EOPNOTSUPP.
class ExtentOps {
 public:
  virtual ~ExtentOps() = default;

  /// ENXIO at or past the end of the file, or if no data follows. The end counts as a hole.
  virtual AsyncResult<std::uint64_t> seek(const Caller& caller, const FileHandle& file,
                                          std::uint64_t offset, SeekTarget target);

  /// When either of these two ends, its effect is on stable storage. Sizes must not be zero.
  virtual AsyncResult<MaybeAttributes> change_space(const Caller& caller, const FileHandle& file,
                                                    SpaceChange change, std::uint64_t offset,
                                                    std::uint64_t size, Fence fence);
  virtual AsyncResult<Copied> copy(const CopyEnd& source, const CopyEnd& target, std::uint64_t size,
                                   Fence fence);
};

}  // namespace rpcrdma::client
