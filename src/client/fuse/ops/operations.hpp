#pragma once

// This directory has the handler of each FUSE request. A handler is a coroutine on the mount's
// event loop, which owns its FuseRequest and replies exactly once. It calls the parts of
// client::FileSystem, and reports what the kernel now caches to fuse/cache.

#include <fuse_lowlevel.h>

#include <cstddef>
#include <string_view>

#include "client/protocol/server_info.hpp"

namespace rpcrdma::mount {

struct MountState;

/// The largest read that the kernel may ask for: one READ, and at least a page.
std::size_t max_read(const client::Limits& limits) noexcept;

/// Every handler. The session's user data must be a MountState.
fuse_lowlevel_ops all_operations();

/// Plain reads and writes of /dev/fuse. The write also adds flags to the reply to INIT, because
/// libfuse 3.14 never passes FUSE_CAP_PARALLEL_DIROPS or FUSE_CAP_HANDLE_KILLPRIV on to the kernel.
fuse_custom_io device_io();

/// Starts the handler of the request that is in MountState::received.
void dispatch(MountState& mount, std::size_t size);

// Each replies, and returns true, if the request is about an alias or comes from one of our own
// threads.
bool answer_alias_lookup(fuse_req_t raw, fuse_ino_t directory, std::string_view name);
bool answer_alias_getattr(fuse_req_t raw, fuse_ino_t nodeid);
bool answer_alias_setattr(fuse_req_t raw, fuse_ino_t nodeid);
bool answer_alias_open(fuse_req_t raw, fuse_ino_t nodeid, fuse_file_info info);

// The families of handlers that make up all_operations().
void add_extent_operations(fuse_lowlevel_ops& operations);
void add_lock_operations(fuse_lowlevel_ops& operations);
void add_xattr_operations(fuse_lowlevel_ops& operations);
void add_name_operations(fuse_lowlevel_ops& operations);
void add_open_operations(fuse_lowlevel_ops& operations);
void add_file_operations(fuse_lowlevel_ops& operations);

}  // namespace rpcrdma::mount
