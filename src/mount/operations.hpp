#pragma once

#include <fuse_lowlevel.h>

#include <cstddef>

#include "client/protocol.hpp"

namespace rpcrdma::mount {

/// The largest read that the kernel may ask for: one READ, and at least a page.
std::size_t max_read(const client::Limits& limits) noexcept;

/// Every handler. The session's user data must be a Shared.
fuse_lowlevel_ops all_operations();

/// Plain reads and writes of /dev/fuse, which also complete the handshake: libfuse 3.14 never
/// passes FUSE_CAP_PARALLEL_DIROPS or FUSE_CAP_HANDLE_KILLPRIV on to the kernel.
fuse_custom_io device_io();

// The families that it is made of.
void add_extent_operations(fuse_lowlevel_ops& operations);
void add_lock_operations(fuse_lowlevel_ops& operations);
void add_xattr_operations(fuse_lowlevel_ops& operations);
void add_name_operations(fuse_lowlevel_ops& operations);
void add_file_operations(fuse_lowlevel_ops& operations);

}  // namespace rpcrdma::mount
