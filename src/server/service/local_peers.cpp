#include "server/service/local_peers.hpp"

#include <fmt/core.h>
#include <netinet/in.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <cstring>
#include <fstream>
#include <sstream>

#include "server/vfs/identity.hpp"

namespace rpcrdma::server {
namespace {

using storage::Errno;

constexpr std::size_t kMaxRemembered = 8192;
constexpr int kMaxScans = 3;

template <typename Number>
Number parse_hex(std::string_view digits) {
  Number value = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), value, 16);
  return value;
}

/// An address as /proc/net/tcp prints it: 32-bit words in host order, a colon and the port.
Address parse_endpoint(std::string_view text) {
  const std::size_t colon = text.find(':');
  if (colon != 8 && colon != 32) {
    return {};
  }
  std::array<std::uint32_t, 4> words{};
  for (std::size_t word = 0; word < colon / 8; ++word) {
    words[word] = parse_hex<std::uint32_t>(text.substr(word * 8, 8));
  }
  const sockaddr_in ipv4{.sin_family = AF_INET, .sin_addr = {words[0]}};
  sockaddr_in6 ipv6{.sin6_family = AF_INET6};
  std::memcpy(&ipv6.sin6_addr, words.data(), sizeof words);
  const auto address = Address::from_sockaddr(colon == 8 ? reinterpret_cast<const sockaddr&>(ipv4)
                                                         : reinterpret_cast<const sockaddr&>(ipv6));
  return address.value_or(Address()).with_port(parse_hex<std::uint16_t>(text.substr(colon + 1)));
}

bool is_trusted(std::uint32_t user) { return user == 0 || user == ::geteuid(); }

bool can_act_as(const std::optional<Credentials>& claimed) {
  return !claimed || is_trusted(claimed->uid) || storage::can_act_as_others();
}

}  // namespace

void LocalPeers::add_listener(const Url& url) {
  const std::lock_guard lock(mutex_);
  ports_.emplace(url.transport, url.port);
}

std::optional<std::uint32_t> LocalPeers::find_owner(const Address& peer, Transport transport) {
  storage::resume_own_identity();
  std::optional<std::uint32_t> owner;
  for (const char* path : {"/proc/self/net/tcp", "/proc/self/net/tcp6"}) {
    std::ifstream table(path);
    for (std::string line; std::getline(table, line);) {
      std::istringstream columns(line);
      std::string local, remote, state, skipped;
      std::uint32_t user = 0;
      columns >> skipped >> local >> remote >> state >> skipped >> skipped >> skipped >> user;
      // Established only: a socket that its owner has closed may be shown as root's.
      if (!columns || state != "01" || parse_endpoint(local) != peer) {
        continue;
      }
      const auto lock = mutex_.read();
      if (ports_.contains({transport, parse_endpoint(remote).port()}) &&
          (!owner || is_trusted(*owner))) {
        owner = user;
      }
    }
  }
  return owner;
}

storage::ErrnoOr<void> LocalPeers::check_connection(const Request& request) {
  const Address& peer = request.peer();
  if (request.transport() == Transport::rdma) {
    refusals_.write(peer, "other_user",
                    "on rdma there is no telling which user connects; use softrdma or tcp, or an "
                    "exports file");
    return Errno{EACCES};
  }
  // The table is read in pieces, and can skip a line when other sockets close meanwhile.
  std::optional<std::uint32_t> owner;
  for (int scan = 0; scan < kMaxScans && !owner; ++scan) {
    owner = find_owner(peer, request.transport());
  }
  if (!owner) {
    refusals_.write(peer, "other_user",
                    "its connection has closed, or is not from a program on this machine; to share "
                    "with others, use an exports file");
    return Errno{EAGAIN};
  }
  if (!is_trusted(*owner)) {
    refusals_.write(peer, "other_user",
                    fmt::format("user {} made the connection, and only root and the server's user "
                                "may; to share with others, use an exports file",
                                *owner));
    return Errno{EACCES};
  }
  return {};
}

bool LocalPeers::has_admitted(const Request& request) {
  const auto lock = mutex_.read();
  return admitted_.contains(request.connection()) && can_act_as(request.credentials());
}

storage::ErrnoOr<void> LocalPeers::check(const Request& request) {
  if (!request.peer().is_loopback()) {
    return {};  // The exports refuse it, and say so.
  }
  // Root's mount passes on other users' calls, and they must not act as the server's user.
  if (const auto& claimed = request.credentials(); !can_act_as(claimed)) {
    refusals_.write(request.peer(), "other_user",
                    fmt::format("the server cannot act as user {}; run it as root to share with "
                                "other users",
                                claimed->uid));
    return Errno{EACCES};
  }
  if (has_admitted(request)) {
    return {};
  }
  if (const auto verdict = check_connection(request); !verdict) {
    return verdict;
  }
  const std::lock_guard lock(mutex_);
  if (admitted_.size() == kMaxRemembered) {
    admitted_.clear();
  }
  admitted_.insert(request.connection());
  return {};
}

}  // namespace rpcrdma::server
