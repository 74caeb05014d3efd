#pragma once

#include <cstddef>
#include <cstdint>

#include "client/core/context.hpp"
#include "client/fs/stale_handles.hpp"
#include "client/inode/open_file.hpp"
#include "client/protocol/data_ops.hpp"

namespace rpcrdma::client {

/// Reads regular files from the server, and lays data that is not yet committed over the result.
class FileReader {
 public:
  FileReader(Context& context, DataOps& data_ops, StaleHandles& stale_handles)
      : context_(context), data_ops_(data_ops), stale_handles_(stale_handles) {}

  /// The result includes every write that came before the read's end. It is short only at the end
  /// of the file.
  AsyncResult<Buffer> read(Interruption* interruption, OpenFile& file, std::uint64_t offset,
                           std::size_t size);

 private:
  Context& context_;
  DataOps& data_ops_;
  StaleHandles& stale_handles_;
};

}  // namespace rpcrdma::client
