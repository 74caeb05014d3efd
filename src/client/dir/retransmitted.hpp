#pragma once

#include <string_view>

#include "client/inode/inode.hpp"

/// The protocol's calls that change names, made safe to send twice.
///
/// A server that restarts forgets what it has answered, so a call that is sent again may fail only
/// because its first copy worked. Each of these then looks at the result and answers as the first
/// copy would have. Where the result proves nothing, the error stands and `in_doubt` is logged.
namespace rpcrdma::client::settled {

Pending<Found> make(Context& context, const Caller& caller, const Node& parent,
                    std::string_view name, const NewFile& file);
Pending<BothChanged> link(Context& context, const Caller& caller, const Handle& file,
                          const Handle& directory, std::string_view name);

/// The name must have been seen to exist.
Pending<MaybeAttributes> remove(Context& context, const Caller& caller, const Handle& directory,
                                std::string_view name, bool is_directory);

/// `file_id` is that of the file that is being moved.
Pending<BothChanged> rename(Context& context, const Caller& caller, std::uint64_t file_id,
                            const Handle& from_directory, std::string_view from_name,
                            const Handle& to_directory, std::string_view to_name);

}  // namespace rpcrdma::client::settled
