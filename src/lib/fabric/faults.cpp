#include "lib/fabric/faults.hpp"

#include <fmt/core.h>

#include "support/errors.hpp"

namespace rpcrdma::fabric {

Fault closed_by_peer() {
  return {Reason::peer_closed, ECONNABORTED, "the peer closed the connection"};
}

Fault silent_for(Duration silence) {
  return {Reason::timeout, ETIMEDOUT,
          fmt::format("no answer for {:.1f} s", std::chrono::duration<double>(silence).count())};
}

Fault misuse(const char* detail) { return {Reason::local_error, EINVAL, detail}; }

Fault local_fault(int number, std::string_view action) {
  return {Reason::local_error, number,
          fmt::format("cannot {}: {}{}", action, describe_errno(number),
                      number == EMFILE ? " (raise `ulimit -n`, or LimitNOFILE= in a unit)" : "")};
}

Fault path_fault(int number) {
  switch (number) {
    case ECONNREFUSED:
      return {Reason::refused, number, "connection refused"};
    case ECONNRESET:
      return {Reason::peer_reset, number, "the peer reset the connection"};
    case EPIPE:  // A reset that followed the peer's orderly close.
      return closed_by_peer();
    case ECONNABORTED:
      return {Reason::local_error, number, "this machine aborted the connection"};
    case ETIMEDOUT:
      return {Reason::timeout, number, "no answer"};
    case ENETUNREACH:
    case ENETDOWN:
      return {Reason::no_route, number, "the network is unreachable"};
    case EHOSTUNREACH:
    case EHOSTDOWN:
      return {Reason::no_route, number, "no route to the host"};
    case EACCES:
    case EPERM:
      return {Reason::no_route, number, "a firewall or routing rule forbids the connection"};
    case EADDRNOTAVAIL:
      return {Reason::no_address, number, "this machine has no address or port to connect from"};
    case EAFNOSUPPORT:
      return {Reason::no_route, number, "this machine lacks that address family"};
    default:
      return local_fault(number, "use the connection");
  }
}

Fault listen_fault(int number, const Address& local, std::string_view likely_holders) {
  switch (number) {
    case EADDRINUSE:
      return {Reason::port_in_use, number,
              fmt::format("port {} is taken, perhaps by {}; stop that, or choose another port",
                          local.port(), likely_holders)};
    case EADDRNOTAVAIL:
      return {Reason::no_address, number,
              fmt::format("{} is not an address of this machine", local.host())};
    case EAFNOSUPPORT:
      return {Reason::no_address, number, "this machine lacks that address family"};
    case EACCES:
      return {Reason::local_error, number,
              fmt::format("port {} needs root or CAP_NET_BIND_SERVICE", local.port())};
    default:
      return local_fault(number, "listen");
  }
}

}  // namespace rpcrdma::fabric
