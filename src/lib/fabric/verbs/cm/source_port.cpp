#include "lib/fabric/verbs/cm/source_port.hpp"

#include <cerrno>

#include "lib/fabric/reserved_ports.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::fabric::verbs {
namespace {

/// siw takes the TCP port of the same number, but only as it connects, when it is too late to
/// choose.
bool is_taken_on_tcp(const Address& source) {
  sockaddr_storage storage{};
  const socklen_t length = source.to_sockaddr(storage);
  const UniqueFd probe(::socket(storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  return probe && ::bind(probe.get(), reinterpret_cast<sockaddr*>(&storage), length) != 0 &&
         errno == EADDRINUSE;
}

/// An errno value, or 0.
int bind_to(rdma_cm_id& id, const Address& source) {
  sockaddr_storage storage{};
  source.to_sockaddr(storage);
  return ::rdma_bind_addr(&id, reinterpret_cast<sockaddr*>(&storage)) == 0 ? 0 : errno;
}

}  // namespace

void prefer_reserved_port(rdma_cm_id& id, const Address& peer) {
  const std::vector<Address> candidates = reserved_sources(peer);
  for (const Address& candidate : candidates) {
    const int error = is_taken_on_tcp(candidate) ? EADDRINUSE : bind_to(id, candidate);
    if (error == 0) {
      return;
    }
    if (error != EADDRINUSE && error != EADDRNOTAVAIL) {
      break;
    }
  }
  // Before Linux 5.17 a failed bind leaves its port in the id, and resolving would try that again.
  bind_to(id, candidates.front().with_port(0));
}

}  // namespace rpcrdma::fabric::verbs
