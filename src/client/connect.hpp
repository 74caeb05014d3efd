#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "client/channel.hpp"
#include "client/protocol.hpp"

namespace rpcrdma::client {

inline constexpr std::size_t kMaxTransferSize = std::size_t{1} << 20;

/// The number of an `unreachable` error from attach() when the server's name gave no address.
inline constexpr int kUnresolvedName = ENXIO;

enum class NfsVersion : std::uint8_t { v3, v4_1, v4_2 };

/// As `vers=` spells it: "3", "4.1" or "4.2".
std::string_view to_string(NfsVersion version) noexcept;

struct ConnectSettings {
  std::string host;
  std::string path;
  std::optional<Transport> transport;       ///< None means the first that works.
  std::optional<std::uint16_t> port;        ///< None means each transport's own.
  std::optional<std::uint16_t> mount_port;  ///< None means asking rpcbind, if it comes to that.
  std::size_t read_size = kMaxTransferSize;
  std::size_t write_size = kMaxTransferSize;
  int timeout_error = EIO;  ///< What a call that times out fails with.
  Credentials mounter;
  ClientOptions rpc;

  /// Those to try, newest first. Never empty.
  std::vector<NfsVersion> versions{NfsVersion::v4_2, NfsVersion::v4_1, NfsVersion::v3};
};

/// An export that is ready for a FileSystem.
struct Attachment {
  std::unique_ptr<Channel> channel;
  std::unique_ptr<Protocol> protocol;
  Found root;

  /// One line for the user if RDMA was preferred and not to be had. The log has it already.
  std::string fallback_notice;

  NfsVersion version = NfsVersion::v3;
};

/// Tries each step once, under a deadline. The error is one line with cause and remedy.
Async<Result<Attachment>> attach(EventLoop& loop, const ConnectSettings& settings);

/// How long a call waits for its answer in all: on a hard mount, for ever.
std::optional<Duration> patience_of(const ClientOptions& rpc);

/// The address that the channel uses or last tried.
std::optional<Address> peer_of(const Channel& channel);

/// A channel with one path to `server` and the options in `settings`, not yet connected.
std::unique_ptr<Channel> make_channel(EventLoop& loop, Url server, const ConnectSettings& settings);

}  // namespace rpcrdma::client
