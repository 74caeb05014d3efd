#pragma once

#include <cstdint>
#include <optional>

#include "client/io/extent_map.hpp"

namespace rpcrdma::mount {

/// Detects a mapping that is read block by block, but backwards within each block.
///
/// memcpy(3) runs backwards when its two buffers are aligned alike. The kernel's readahead helps
/// only a forward reader, so each fault then waits for the server, and may bring just one page.
class BackwardReads {
 public:
  /// Call it for each READ of one file. Returns the range that the kernel should be made to
  /// prefetch, if any.
  std::optional<nfs::ByteRange> note(nfs::ByteRange read) noexcept;

 private:
  std::uint64_t last_begin_ = 0;
  std::uint64_t run_ = 0;  ///< Bytes read backwards without a break.
  nfs::ByteRange advised_{0, 0};
};

}  // namespace rpcrdma::mount
