#include "lib/fabric/verbs/address_check.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>

#include <array>

namespace rpcrdma::fabric::verbs {
namespace {

constexpr int kCheckMilliseconds = 2000;

Fault unverified(int number) {
  return {Reason::rejected, number,
          "the address that it names cannot be resolved from here; check the route and ARP"};
}

std::string text_of(const ibv_gid& gid) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return ::inet_ntop(AF_INET6, gid.raw, text.data(), text.size());
}

sockaddr_storage without_port(const sockaddr* address) {
  sockaddr_storage plain{};
  Address::from_sockaddr(*address).value_or(Address()).with_port(0).to_sockaddr(plain);
  return plain;
}

}  // namespace

Result<std::unique_ptr<AddressCheck>, Fault> AddressCheck::begin(
    EventRouter& router, rdma_cm_id& request, Function<void(Result<void, Fault>)> on_done) {
  auto id = router.create_id({});
  if (!id) {
    return id.error();
  }
  if (request.route.num_paths < 1) {
    return unverified(ENODATA);
  }
  std::unique_ptr<AddressCheck> self(
      new AddressCheck(router, *std::move(id), request.route.path_rec->dgid, std::move(on_done)));
  sockaddr_storage ours = without_port(::rdma_get_local_addr(&request));
  sockaddr_storage theirs = without_port(::rdma_get_peer_addr(&request));
  if (::rdma_resolve_addr(self->id_.handle.get(), reinterpret_cast<sockaddr*>(&ours),
                          reinterpret_cast<sockaddr*>(&theirs), kCheckMilliseconds) != 0) {
    return unverified(errno);
  }
  return self;
}

AddressCheck::AddressCheck(EventRouter& router, CmId id, const ibv_gid& sender,
                           Function<void(Result<void, Fault>)> on_done)
    : router_(router),
      id_(std::move(id)),
      handler_id_(router.join(*id_.handle, *this)),
      sender_(sender),
      on_done_(std::move(on_done)) {}

void AddressCheck::on_cm_event(CmEvent event) {
  router_.leave(handler_id_);
  const auto on_done = std::move(on_done_);
  if (event.type != RDMA_CM_EVENT_ADDR_RESOLVED) {
    return on_done(unverified(event.status < 0 ? -event.status : EHOSTUNREACH));
  }
  // An IPoIB address may carry the default subnet prefix, and not the real one.
  const ibv_gid& owner = id_.handle->route.addr.addr.ibaddr.dgid;
  if (owner.global.interface_id == sender_.global.interface_id) {
    return on_done({});
  }
  on_done(Fault{Reason::rejected, EACCES,
                fmt::format("it comes from GID {}, but the address that it names is that of {}",
                            text_of(sender_), text_of(owner))});
}

}  // namespace rpcrdma::fabric::verbs
