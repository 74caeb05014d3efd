#include "fabric/verbs/source_port.hpp"

#include <cerrno>

#include "fabric/reserved_ports.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::fabric::verbs {
namespace {

/// siw takes the TCP port of the same number, but only as it connects, when it is too late to
/// choose.
bool is_taken_on_tcp(const sockaddr& source, socklen_t length) {
  const UniqueFd probe(::socket(source.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  return probe && ::bind(probe.get(), &source, length) != 0 && errno == EADDRINUSE;
}

}  // namespace

void prefer_reserved_port(rdma_cm_id& id, const Address& peer) {
  for (const Address& candidate : reserved_sources(peer)) {
    sockaddr_storage storage{};
    const socklen_t length = candidate.to_sockaddr(storage);
    auto& source = reinterpret_cast<sockaddr&>(storage);
    if (!is_taken_on_tcp(source, length) &&
        (::rdma_bind_addr(&id, &source) == 0 || (errno != EADDRINUSE && errno != EADDRNOTAVAIL))) {
      return;
    }
  }
}

}  // namespace rpcrdma::fabric::verbs
