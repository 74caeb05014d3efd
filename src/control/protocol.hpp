#pragma once

// What travels on a control socket. A connection carries one request and one reply, each a JSON
// object on one line:
//
//   {"protocol":1,"command":"status"}
//   {"protocol":1,"result":{...}}   or   {"protocol":1,"error":"one line for people"}
//
// Both ends ignore keys that they do not know, so the version changes only when a key's meaning
// does. A mount may outlive many upgrades of rpcrdmactl.

#include <cstddef>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "control/control_socket.hpp"

namespace rpcrdma::control {

using Json = nlohmann::ordered_json;

inline constexpr int kProtocolVersion = 1;
inline constexpr std::size_t kMaxRequestSize = 4096;
inline constexpr std::size_t kMaxReplySize = std::size_t{16} << 20;

enum class Rights : std::uint8_t { look, change };

/// The reply to any bytes at all.
std::string answer(const DaemonControls& controls, std::string_view request, Rights rights);
std::string answer(const MountControls& controls, std::string_view request, Rights rights);

std::string encode_request(std::string_view command);

/// The reply's result, which is an object, or its error. Every string in either is printable.
Result<Json> decode_reply(std::string_view reply);

/// Who is connected to whom, and what they negotiated, under the connection log's names.
Json describe_link(const ConnectionStatus& connection);

}  // namespace rpcrdma::control
