// src/client/options parses the command lines of the mount and umount helpers, and the options of
// nfs(5), into the settings of a mount. Its functions do no I/O and keep no state, so any thread
// may call them. They use only the settings types of the rest of src/client.
#pragma once

#include <string_view>
#include <vector>

#include "client/options/option_types.hpp"
#include "client/options/source.hpp"

namespace rpcrdma::mount {

/// Parses `HOST:/EXPORT` and the comma-separated options of `-o`, where a later option overrides an
/// earlier. Unknown options are skipped if `sloppy` is true or is among the options.
Result<Options> parse_options(std::string_view source, std::string_view option_list, bool sloppy);

/// Splits the value of `-o` at its commas. A comma inside double quotes belongs to the value.
std::vector<std::string_view> split_options(std::string_view option_list);

}  // namespace rpcrdma::mount
