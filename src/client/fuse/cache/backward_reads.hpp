#pragma once

#include <cstdint>
#include <optional>

#include "client/io/extent_map.hpp"

namespace rpcrdma::mount {

/// Notices a mapping that is read in order, but backwards within each block.
///
/// memcpy(3) runs backwards when its two buffers are aligned alike. The kernel reads ahead only of
/// a forward reader, so each fault then waits for the server, and may bring just one page.
class BackwardReads {
 public:
  /// Takes each READ of one file. Gives the range that the kernel had better read at once, if any.
  std::optional<nfs::ByteRange> note(nfs::ByteRange read) noexcept;

 private:
  std::uint64_t last_begin_ = 0;
  std::uint64_t run_ = 0;  ///< The bytes of the present descent.
  nfs::ByteRange advised_{0, 0};
};

}  // namespace rpcrdma::mount
