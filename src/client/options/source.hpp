#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "client/attach/connect.hpp"

namespace rpcrdma::mount {

/// Takes the host and the path from `HOST:/EXPORT`, where the first slash may be left out.
Result<void> parse_source(std::string_view source, client::ConnectSettings& connect);

/// `A~B`, where an IPv6 address may have its brackets. Empty if one is bad or there are too many.
std::vector<std::string> parse_hosts(std::string_view list);

/// `HOST:/EXPORT` without needless slashes, for telling whether two are the same.
std::string plain_source(std::string_view source);

}  // namespace rpcrdma::mount
