#pragma once

// This directory has the handler of each FUSE request. A handler is a coroutine on the mount's
// event loop, which owns its FuseRequest and replies exactly once. It calls the parts of
// client::FileSystem, and reports what the kernel now caches to fuse/cache.

#include <cstddef>

#include "client/fuse/inbox.hpp"
#include "client/fuse/incoming.hpp"
#include "client/protocol/server_info.hpp"

namespace rpcrdma::mount {

/// The largest read that the kernel may ask for: one READ, and at least a page.
std::size_t max_read(const client::Limits& limits) noexcept;

/// Starts the request's handler.
void dispatch(MountState& mount, Inbox::Item item, bool is_inherited = false);

// Each replies, and returns true, if the request is about an alias or comes from one of our own
// threads.
bool answer_alias_lookup(Incoming& incoming);
bool answer_alias_getattr(Incoming& incoming);
bool answer_alias_setattr(Incoming& incoming);
bool answer_alias_open(Incoming& incoming);

// The families of handlers. A request that has none gets ENOSYS.
void add_inode_operations(Handlers& handlers);
void add_extent_operations(Handlers& handlers);
void add_lock_operations(Handlers& handlers);
void add_xattr_operations(Handlers& handlers);
void add_name_operations(Handlers& handlers);
void add_open_operations(Handlers& handlers);
void add_file_operations(Handlers& handlers);

}  // namespace rpcrdma::mount
