#pragma once

// Plain sockets on 127.0.0.1, for the peers that must owe nothing to our library.

#include <netinet/in.h>
#include <sys/uio.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

namespace rpcrdma::comparison {

/// How a reader waits for bytes.
enum class Waiting : std::uint8_t { sleep, poll };

sockaddr_in loopback_address(const std::string& port);
int listen_on(const std::string& port);
int connect_to(const std::string& port);

/// Says "ready", and gives each connection a thread, which closes it when `serve` returns.
[[noreturn]] void serve_connections(const std::string& port, const std::function<void(int)>& serve);

/// The bytes received, or 0 at the end of the stream.
std::size_t receive_some(int socket, std::span<std::byte> room, Waiting waiting);

// These return false once the peer has gone.
bool receive_all(int socket, std::span<std::byte> room, Waiting waiting);
bool send_all(int socket, std::span<const iovec> pieces);
bool send_all(int socket, std::span<std::byte> bytes);

}  // namespace rpcrdma::comparison
