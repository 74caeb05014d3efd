// Opens connections on RDMA devices: outgoing ones, and listeners.

#include <fmt/core.h>

#include <cerrno>

#include "lib/fabric/faults.hpp"
#include "lib/fabric/providers.hpp"
#include "lib/fabric/verbs/cm/event_router.hpp"
#include "lib/fabric/verbs/diagnosis.hpp"
#include "lib/fabric/verbs/verbs_endpoint.hpp"

namespace rpcrdma::fabric {
namespace verbs {
namespace {

constexpr int kBacklog = 1024;  // The most that the kernel allows.

constexpr std::string_view kLikelyPortHolders =
    "the kernel's NFS server (nfsd), another rpcrdmad or, on a siw device, any TCP listener";

Fault explain_listen(int number, const Address& local) {
  if (number == ENODEV || number == ENOENT) {
    return {Reason::no_device, ENODEV,
            fmt::format("no RDMA device has the address {} (see `rdma link`)", local.host())};
  }
  // The RDMA CM reports a clash with a wildcard address as EADDRNOTAVAIL.
  if (number == EADDRNOTAVAIL &&
      std::ranges::all_of(local.octets(), [](std::uint8_t octet) { return octet == 0; })) {
    Fault taken = listen_fault(EADDRINUSE, local, kLikelyPortHolders);
    taken.number = number;
    return taken;
  }
  return listen_fault(number, local, kLikelyPortHolders);
}

/// On a wildcard address it belongs to no device, and the kernel extends it to each new one.
class VerbsListener final : public Listener, private EventHandler {
 public:
  VerbsListener(EventRouter& router, CmId id, const PathOptions& options,
                ListenerEvents<Endpoint> events)
      : router_(router),
        id_(std::move(id)),
        handler_id_(router.join(*id_.handle, *this)),
        options_(options),
        events_(std::move(events)) {}
  ~VerbsListener() override { router_.leave(handler_id_); }

  Result<void, Fault> start(const Address& local) {
    if (local.is_loopback()) {
      return loopback_fault();
    }
    rdma_cm_id* id = id_.handle.get();
    int on = 1;
    ::rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &on, sizeof on);
    if (::rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &on, sizeof on) != 0) {
      return local_fault(errno, "keep a listener to one address family");
    }
    sockaddr_storage storage{};
    local.to_sockaddr(storage);
    if (::rdma_bind_addr(id, reinterpret_cast<sockaddr*>(&storage)) != 0) {
      return explain_listen(errno, local);
    }
    if (id->verbs != nullptr) {
      const auto device = Device::of(*id);
      if (auto attached = device ? router_.attach(handler_id_, *device) : device.error();
          !attached) {
        return attached;
      }
      device_name_ = (*device)->name();
    }
    if (::rdma_listen(id, kBacklog) != 0) {
      return explain_listen(errno, local);
    }
    address_ = local.with_port(ntohs(::rdma_get_src_port(id)));
    return {};
  }

  Address address() const override { return address_; }

 private:
  void on_cm_event(CmEvent event) override {
    if (event.type != RDMA_CM_EVENT_CONNECT_REQUEST) {
      on_device_lost(explain_event(event.type, event.status, device_name_));
    } else if (auto device = Device::known_for(*event.request_id.handle)) {
      answer(std::move(event), std::move(device));
    } else {
      open_device_and_answer(std::move(event));
    }
  }

  void open_device_and_answer(CmEvent event) {
    const auto request =
        std::make_shared<std::pair<CmEvent, std::shared_ptr<Device>>>(std::move(event), nullptr);
    router_.commands()->run(
        Commands::Lane::connection,
        [request] {
          if (auto device = Device::of(*request->first.request_id.handle)) {
            request->second = *std::move(device);
          }
        },
        [this, alive = std::weak_ptr(alive_), request] {
          if (!alive.expired() && id_.handle && request->second) {
            answer(std::move(request->first), std::move(request->second));
          }
        });
  }

  void answer(CmEvent request, std::shared_ptr<Device> device) {
    if (auto endpoint =
            VerbsEndpoint::answer(router_, std::move(request), std::move(device), options_)) {
      events_.on_connection(std::move(endpoint));
    }
  }

  void on_device_event(DeviceEvent /*event*/) override {}

  void on_device_lost(const Fault& fault) override {
    router_.leave(handler_id_);
    id_.handle.reset();  // Frees the port for the next listener.
    events_.on_lost(fault);
  }

  EventRouter& router_;
  CmId id_;
  HandlerId handler_id_;
  PathOptions options_;
  ListenerEvents<Endpoint> events_;
  Address address_;
  std::string device_name_ = "its RDMA device";
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();  ///< Commands hold it weakly.
};

class VerbsFabric final : public Fabric {
 public:
  explicit VerbsFabric(EventLoop& loop) : router_(loop) {}

  Result<std::unique_ptr<Endpoint>, Fault> connect(const Address& peer,
                                                   const PathOptions& options) override {
    return VerbsEndpoint::connect(router_, peer, options);
  }

  Result<std::unique_ptr<Listener>, Fault> listen(const Address& local, const PathOptions& options,
                                                  ListenerEvents<Endpoint> events) override {
    auto id = router_.create_id(options);
    if (!id) {
      return id.error();
    }
    auto listener =
        std::make_unique<VerbsListener>(router_, *std::move(id), options, std::move(events));
    if (auto started = listener->start(local); !started) {
      return started.error();
    }
    return std::unique_ptr<Listener>(std::move(listener));
  }

  Result<std::unique_ptr<Endpoint>, Fault> adopt(DetachedConnection& connection) override {
    auto& detached = static_cast<DetachedRequest&>(connection);
    if (const auto moved = router_.migrate(detached.request.request_id); !moved) {
      return moved.error();
    }
    if (auto endpoint = VerbsEndpoint::answer(router_, std::move(detached.request), detached.device,
                                              detached.options)) {
      return endpoint;
    }
    return device_removed(detached.device->name());
  }

 private:
  EventRouter router_;
};

}  // namespace
}  // namespace verbs

std::unique_ptr<Fabric> make_verbs_fabric(EventLoop& loop) {
  return std::make_unique<verbs::VerbsFabric>(loop);
}

}  // namespace rpcrdma::fabric
