#pragma once

#include <string_view>

#include "client/inode/inode.hpp"

/// The protocol's calls that change names, made safe to send twice.
///
/// A server that restarts forgets what it has answered, so a call that is sent again may fail only
/// because its first copy worked. Each of these then looks at the result and answers as the first
/// copy would have. Where the result proves nothing, the error stands and `may_be_duplicate` is
/// logged.
namespace rpcrdma::client::settled {

AsyncResult<LookupResult> make(Context& context, const Caller& caller, const Inode& parent,
                               std::string_view name, const NewFile& file);
AsyncResult<BothChanged> link(Context& context, const Caller& caller, const FileHandle& file,
                              const FileHandle& directory, std::string_view name);

/// The name must have been seen to exist.
AsyncResult<MaybeAttributes> remove(Context& context, const Caller& caller,
                                    const FileHandle& directory, std::string_view name,
                                    bool is_directory);

/// `file_id` is that of the file that is being moved.
AsyncResult<BothChanged> rename(Context& context, const Caller& caller, std::uint64_t file_id,
                                const FileHandle& from_directory, std::string_view from_name,
                                const FileHandle& to_directory, std::string_view to_name);

}  // namespace rpcrdma::client::settled
