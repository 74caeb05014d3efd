#pragma once

#include "client/core/context.hpp"
#include "client/io/extent_map.hpp"
#include "client/protocol/data_ops.hpp"

namespace rpcrdma::client {

/// Makes the WRITEs whose offset the server decides, each with effect once: see nfs::Append. They
/// are FILE_SYNC, because data that the server had lost would have no place to be sent to again.
class ServerAppends {
 public:
  ServerAppends(Context& context, DataOps& data_ops) noexcept
      : context_(context), data_ops_(data_ops) {}

  bool are_offered() const noexcept { return context_.settings.server_appends && !are_refused_; }

  /// Spares the first append a call.
  void note_verifier(WriteVerifier write_verifier) noexcept { write_verifier_ = write_verifier; }

  /// Gives the extent a receipt, unless it has a predecessor's.
  AsyncResult<DataWritten> write(const FileHandle& file, Extent& extent, Fence fence);

 private:
  AsyncResult<DataWritten> write_once(const Caller& caller, const FileHandle& file,
                                      const Extent& extent, Fence fence);

  Context& context_;
  DataOps& data_ops_;
  std::optional<WriteVerifier> write_verifier_;
  bool are_refused_ = false;
};

}  // namespace rpcrdma::client
