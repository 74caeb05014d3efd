#include "lib/fabric/verbs/cm/address_check.hpp"

#include <fmt/core.h>
#include <ifaddrs.h>
#include <net/if.h>

#include <algorithm>

#include "lib/fabric/verbs/diagnosis.hpp"
#include "support/link_local.hpp"

namespace rpcrdma::fabric::verbs {
namespace {

constexpr int kCheckMilliseconds = 2000;

Fault unverified(int number) {
  return {Reason::rejected, number,
          "the address that it names cannot be resolved from here; check the route and ARP"};
}

Address without_port(const sockaddr* address) {
  return Address::from_sockaddr(*address).value_or(Address()).with_port(0);
}

sockaddr_storage with_scope(const Address& address, std::uint32_t scope) {
  sockaddr_storage storage{};
  address.to_sockaddr(storage);
  if (is_link_local(address)) {
    reinterpret_cast<sockaddr_in6&>(storage).sin6_scope_id = scope;
  }
  return storage;
}

/// A connect request names no interface, and a link-local address cannot be resolved without one.
/// VLANs and IPoIB partitions of one port share their link-local address, so there may be several.
std::vector<std::uint32_t> interfaces_with(const Address& ours) {
  std::vector<std::uint32_t> found;
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) {
    return found;
  }
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr != nullptr &&
        std::ranges::equal(without_port(entry->ifa_addr).octets(), ours.octets())) {
      found.push_back(::if_nametoindex(entry->ifa_name));
    }
  }
  ::freeifaddrs(first);
  std::ranges::reverse(found);  // They are tried from the back.
  return found;
}

}  // namespace

Result<std::unique_ptr<AddressCheck>, Fault> AddressCheck::begin(
    EventRouter& router, rdma_cm_id& request, Function<void(Result<void, Fault>)> on_done) {
  if (request.route.num_paths < 1) {
    return unverified(ENODATA);
  }
  std::unique_ptr<AddressCheck> self(new AddressCheck(router, request, std::move(on_done)));
  if (const auto started = self->resolve_next(); !started) {
    return started.error();
  }
  return self;
}

AddressCheck::AddressCheck(EventRouter& router, rdma_cm_id& request,
                           Function<void(Result<void, Fault>)> on_done)
    : router_(router),
      ours_(without_port(::rdma_get_local_addr(&request))),
      theirs_(without_port(::rdma_get_peer_addr(&request))),
      scopes_(is_link_local(ours_) || is_link_local(theirs_) ? interfaces_with(ours_)
                                                             : std::vector<std::uint32_t>{0}),
      sender_(request.route.path_rec->dgid),
      on_done_(std::move(on_done)) {}

Result<void, Fault> AddressCheck::resolve_next() {
  int number = EADDRNOTAVAIL;
  while (!scopes_.empty()) {
    sockaddr_storage ours = with_scope(ours_, scopes_.back());
    sockaddr_storage theirs = with_scope(theirs_, scopes_.back());
    scopes_.pop_back();
    auto id = router_.create_id({});
    if (!id) {
      return id.error();
    }
    if (::rdma_resolve_addr(id->handle.get(), reinterpret_cast<sockaddr*>(&ours),
                            reinterpret_cast<sockaddr*>(&theirs), kCheckMilliseconds) == 0) {
      id_ = *std::move(id);
      handler_id_ = router_.join(*id_->handle, *this);
      return {};
    }
    number = errno;
  }
  return unverified(number);
}

void AddressCheck::cancel() {
  if (id_) {
    router_.leave(handler_id_);
    router_.commands()->release(std::make_shared<CmId>(*std::exchange(id_, std::nullopt)));
  }
}

void AddressCheck::on_cm_event(CmEvent event) {
  const ibv_gid owner = id_->handle->route.addr.addr.ibaddr.dgid;
  cancel();
  if (event.type != RDMA_CM_EVENT_ADDR_RESOLVED && resolve_next()) {
    return;
  }
  const auto on_done = std::move(on_done_);
  if (event.type != RDMA_CM_EVENT_ADDR_RESOLVED) {
    return on_done(unverified(event.status < 0 ? -event.status : EHOSTUNREACH));
  }
  // An IPoIB address may carry the default subnet prefix, and not the real one.
  if (owner.global.interface_id == sender_.global.interface_id) {
    return on_done({});
  }
  on_done(Fault{Reason::rejected, EACCES,
                fmt::format("it comes from GID {}, but the address that it names is that of {}",
                            text_of(sender_), text_of(owner))});
}

}  // namespace rpcrdma::fabric::verbs
