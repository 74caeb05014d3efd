#include "client/rpc/mount_steps.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "support/errors.hpp"
#include "support/printable.hpp"

namespace rpcrdma::client {

ClientOptions one_path_like(const ClientOptions& model) {
  return {.logger = model.logger,
          .family = model.family,
          .reserved_port = model.reserved_port,
          .traffic_class = model.traffic_class,
          .memory_registration = model.memory_registration,
          .memory_budget = model.memory_budget,
          .reply_timeout = model.reply_timeout,
          .max_retries = model.max_retries,
          .silence_timeout = model.silence_timeout,
          .idle_timeout = model.idle_timeout,
          .relaxed_ordering = model.relaxed_ordering};
}

std::optional<Address> peer_of(const AsyncRpcClient& rpc_client) {
  if (const std::optional<ConnectionStatus> first = rpc_client.first_connection()) {
    return first->peer;
  }
  const ClientStatus status = rpc_client.status();
  std::optional<Address> peer;
  for (const ConnectionStatus& connection : status.connections) {
    if (connection.state == ConnectionState::connected) {
      return connection.peer;
    }
    if (!peer && connection.peer.family() != AddressFamily::any) {
      peer = connection.peer;
    }
  }
  return peer;
}

Error export_error(const ConnectSettings& settings, nfs::Status status) {
  const int number = nfs::errno_from_status(status);
  const std::string host = printable(settings.host);
  const std::string path = printable(settings.path);
  if (status == nfs::Status::wrongsec) {
    return {
        ErrorCode::denied, EACCES,
        fmt::format("{} needs Kerberos, which this client lacks; export it with sec=sys", path)};
  }
  if (number == ENOENT || number == ENOTDIR) {
    return {
        ErrorCode::denied, number,
        fmt::format("{} has no exported directory {}; check the path against the server's exports",
                    host, path)};
  }
  if (number == EACCES || number == EPERM) {
    return {ErrorCode::denied, number,
            fmt::format("{} denies access to {}; check that it exports that path to this machine{}",
                        host, path,
                        settings.rpc.reserved_port
                            ? ""
                            : ", with 'insecure' since this mount uses no reserved port")};
  }
  return {ErrorCode::denied, number,
          fmt::format("{} cannot serve {}: {}; see the server's log", host, path,
                      describe_errno(number))};
}

Limits agree_limits(const ConnectSettings& settings, const Limits& server) {
  constexpr std::size_t kLeastTransferSize = 1024;
  constexpr std::uint64_t kLargestFile = std::numeric_limits<off_t>::max();
  const auto at_most = [](std::uint64_t ours, std::uint64_t theirs) {
    return theirs == 0 ? ours : std::min(ours, theirs);
  };
  // Asking for more than the server takes is safe: it then does less.
  const auto transfer = [&](std::size_t ours, std::size_t theirs) {
    return at_most(ours, theirs == 0 ? 0 : std::max(theirs, kLeastTransferSize));
  };
  return {transfer(settings.read_size, server.read_size),
          transfer(settings.write_size, server.write_size),
          at_most(kLargestFile, server.file_size)};
}

}  // namespace rpcrdma::client
