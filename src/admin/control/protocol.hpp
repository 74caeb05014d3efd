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
#include <string>
#include <string_view>

#include "admin/control/controls.hpp"
#include "admin/control/mount_table.hpp"
#include "admin/control/request_listener.hpp"

namespace rpcrdma::control {

inline constexpr int kProtocolVersion = 1;
inline constexpr std::size_t kMaxRequestSize = 4096;
inline constexpr std::size_t kMaxReplySize = std::size_t{16} << 20;

/// How long both ends wait for an answer about the exports, which may take lookups.
inline constexpr std::chrono::seconds kExportsTimeout{60};

/// Asks for LogHistory::page().
struct LogsQuery {
  std::uint64_t from = 0;
};

/// Answers a request, which may be arbitrary bytes. The daemon may call `reply` after returning.
void answer(const DaemonControls& controls, std::string_view request, Privilege privilege,
            OnReply reply);
std::string answer(const MountEntry& mount, const MountControls& controls, std::string_view request,
                   Privilege privilege);

std::string encode_request(std::string_view command);
std::string encode_request(const ExportsQuery& query);
std::string encode_request(LogsQuery query);

/// The reply's result, which is an object, or its error. Every string in either is printable.
Result<Json> decode_reply(std::string_view reply);

/// The result of `status`.
Json describe_daemon(const DaemonControls& controls);

/// A connection's addresses and negotiated parameters, under the field names of the connection log.
Json describe_negotiated(const ConnectionStatus& connection);

}  // namespace rpcrdma::control
