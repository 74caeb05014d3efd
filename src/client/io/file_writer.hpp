#pragma once

#include <cstddef>
#include <cstdint>

#include "client/core/context.hpp"
#include "client/inode/attribute_revalidator.hpp"
#include "client/inode/open_file.hpp"
#include "client/io/write_behind_pool.hpp"

namespace rpcrdma::client {

/// Checks each write to a regular file, and hands it to the inode's WriteBehind.
class FileWriter {
 public:
  FileWriter(Context& context, AttributeRevalidator& attributes, WriteBehindPool& write_behind)
      : context_(context), attributes_(attributes), write_behind_(write_behind) {}

  /// With `unstable`, the data is queued at once, and the call returns when there is room for more.
  /// With `stable`, it returns when the data is on the server's stable storage.
  AsyncResult<void> write(Interruption* interruption, OpenFile& file, std::uint64_t offset,
                          Buffer data, Stability stability);

  /// An unstable write of pages of a shared mapping, which may have been changed through any open.
  AsyncResult<void> write_mapped(Interruption* interruption, OpenFile& file, std::uint64_t offset,
                                 Buffer data);

  /// Writes at the end of the file, as far as the attribute cache knows it, and gives that offset.
  /// Where the server can, it decides the offset when the data is sent. `may_continue` says that
  /// the next append may be more of the same write(2).
  AsyncResult<std::uint64_t> append(Interruption* interruption, OpenFile& file, Buffer data,
                                    Stability stability, Receipt* receipt = nullptr,
                                    bool may_continue = false);

 private:
  void place_append(const WriteBehind& writes, Extent& extent) const;
  AsyncResult<void> queue_append(Interruption* interruption, OpenFile& file, Extent extent,
                                 Stability stability, Receipt* receipt);
  AsyncResult<void> find_end(Interruption* interruption, OpenFile& file);

  Context& context_;
  AttributeRevalidator& attributes_;
  WriteBehindPool& write_behind_;
};

/// EFBIG if the range is past the server's largest file, and EIO if a lock on the file was lost.
FileResult<void> check_write(const ServerInfo& server, const OpenFile& file, std::uint64_t offset,
                             std::size_t size);

}  // namespace rpcrdma::client
