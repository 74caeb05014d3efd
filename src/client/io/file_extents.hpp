#pragma once

#include <cstdint>

#include "client/core/context.hpp"
#include "client/fs/stale_handles.hpp"
#include "client/inode/attribute_revalidator.hpp"
#include "client/inode/open_file.hpp"
#include "client/io/write_behind_pool.hpp"
#include "client/protocol/extent_ops.hpp"

namespace rpcrdma::client {

/// The work on a file's data that an NFSv4.2 server does by itself: finding holes, making them,
/// allocating and copying. Each operation sees every earlier write.
class FileExtents {
 public:
  FileExtents(Context& context, ExtentOps& extent_ops, StaleHandles& stale_handles,
              AttributeRevalidator& attributes, WriteBehindPool& write_behind)
      : context_(context),
        extent_ops_(extent_ops),
        stale_handles_(stale_handles),
        attributes_(attributes),
        write_behind_(write_behind) {}

  AsyncResult<std::uint64_t> seek(Interruption* interruption, OpenFile& file, std::uint64_t offset,
                                  SeekTarget target);

  /// When either of these two ends, its effect is on stable storage. A copy may be short, and is
  /// empty only at the end of the source.
  AsyncResult<void> change_space(Interruption* interruption, OpenFile& file, SpaceChange change,
                                 std::uint64_t offset, std::uint64_t size);
  AsyncResult<std::uint64_t> copy(Interruption* interruption, OpenFile& source,
                                  std::uint64_t source_offset, OpenFile& target,
                                  std::uint64_t target_offset, std::uint64_t size);

 private:
  Context& context_;
  ExtentOps& extent_ops_;
  StaleHandles& stale_handles_;
  AttributeRevalidator& attributes_;
  WriteBehindPool& write_behind_;
};

}  // namespace rpcrdma::client
