#pragma once

#include <string_view>
#include <vector>

#include "client/options/option_types.hpp"
#include "client/options/source.hpp"

namespace rpcrdma::mount {

/// `HOST:/EXPORT`, and the comma-separated words of `-o`, of which the later wins. If `sloppy`, or
/// with that word, unknown ones are skipped.
Result<Options> parse_options(std::string_view source, std::string_view words, bool sloppy);

/// The words of `-o`. A comma inside double quotes belongs to the value.
std::vector<std::string_view> split_options(std::string_view words);

}  // namespace rpcrdma::mount
