#pragma once

#include <cstdint>
#include <string_view>

#include "client/core/context.hpp"
#include "client/inode/inode.hpp"
#include "client/protocol/directory_ops.hpp"
#include "client/protocol/metadata_ops.hpp"

namespace rpcrdma::client {

/// The non-idempotent calls of DirectoryOps, made safe to retransmit.
///
/// A server that restarts loses its duplicate request cache, so a retransmitted call may fail only
/// because the first transmission succeeded. After such an error, each method inspects the
/// directory and answers as the first transmission would have. If the inspection proves nothing,
/// the error stands and `in_doubt` is logged.
///
/// make() and link() also go by the caller's receipt. For the other two, NameRemover does.
class RetransmitSafeOps {
 public:
  RetransmitSafeOps(Context& context, MetadataOps& metadata_ops, DirectoryOps& directory_ops)
      : context_(context), metadata_ops_(metadata_ops), directory_ops_(directory_ops) {}

  AsyncResult<LookupResult> make(const Caller& caller, const Inode& parent, std::string_view name,
                                 const NewFile& file);
  AsyncResult<BothChanged> link(const Caller& caller, const FileHandle& file,
                                const FileHandle& directory, std::string_view name);

  /// The caller must have seen that the name exists.
  AsyncResult<MaybeAttributes> remove(const Caller& caller, const FileHandle& directory,
                                      std::string_view name, bool is_directory);

  /// `file_id` is that of the file that is being moved.
  AsyncResult<BothChanged> rename(const Caller& caller, std::uint64_t file_id,
                                  const FileHandle& from_directory, std::string_view from_name,
                                  const FileHandle& to_directory, std::string_view to_name);

 private:
  AsyncResult<LookupResult> find_made(const Caller& caller, const FileHandle& directory,
                                      std::string_view name, const NewFile& file);

  Context& context_;
  MetadataOps& metadata_ops_;
  DirectoryOps& directory_ops_;
};

void log_in_doubt(const Context& context, std::string_view operation, std::string_view name);

}  // namespace rpcrdma::client
