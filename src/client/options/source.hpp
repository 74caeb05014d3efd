#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "client/connect/connect.hpp"

namespace rpcrdma::mount {

/// Takes the host and the path from `HOST:/EXPORT`, where the first slash may be left out.
Result<void> parse_source(std::string_view source, client::ConnectSettings& connect);

/// Parses `A~B` for remoteports=, where each is a name, an address or a range of addresses. An IPv6
/// address may have brackets. Empty if any of them is bad.
std::vector<std::string> parse_hosts(std::string_view list);

/// `HOST:/EXPORT` without needless slashes, for telling whether two are the same.
std::string normalize_source(std::string_view source);

}  // namespace rpcrdma::mount
