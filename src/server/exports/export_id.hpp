#pragma once

// What tells directories and file systems apart across reboots. None of it comes from a device
// number or a mount.

#include <cstdint>
#include <optional>
#include <string>

#include "server/fh/handle.hpp"
#include "server/vfs/inode.hpp"

namespace rpcrdma::storage {

/// None unless the directory's file system has an identity that survives a reboot.
std::optional<std::uint64_t> lasting_id_of(const Inode& root);

/// The id of an export that has no `fsid=`.
ExportId export_id_of(const std::string& path, const Inode& root);

/// The same for a directory and for its copy in a replica of the file system, which is what `fsid=`
/// is for. Where the file system's handles do not last, it is the same for all directories.
std::uint64_t replica_id_of(const Inode& root);

/// The same for all file systems of one type, unless they have identities that last.
std::uint64_t file_system_id_of(const Inode& root);

}  // namespace rpcrdma::storage
