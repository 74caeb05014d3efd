#pragma once

#include <string>
#include <string_view>

#include "server/vfs/errno.hpp"

namespace rpcrdma::storage {

/// Writes a small private file by way of NAME.new, so that a crash leaves the old one or the new.
/// The name is durable once the directory has been flushed.
ErrnoOr<void> replace_file(int directory, const std::string& name, std::string_view bytes);

/// The same, and then flushes the directory.
ErrnoOr<void> replace_file_durably(int directory, const std::string& name, std::string_view bytes);

}  // namespace rpcrdma::storage
