#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>

#include "rpcrdma/result.hpp"

namespace rpcrdma::mount {

// These functions send no request to a mount at the path, which may be dead or waiting for its
// server, and they trigger no automount.

/// Makes a path absolute and free of links, and checks that it is a directory to mount on.
Result<std::string> resolve_mount_point(const std::string& path);

/// The device number of the topmost file system at `path`, such as `0:53`. Empty if there is none.
std::string device_at(const std::string& path);

/// The same as a number, or zero, with the arguments of statx(2). The mount is asked nothing.
dev_t file_system_of(int directory, const char* path);

Error cannot_mount(const std::string& mount_point, int number, std::string_view cause);

}  // namespace rpcrdma::mount
