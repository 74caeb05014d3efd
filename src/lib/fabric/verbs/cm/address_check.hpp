#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "lib/fabric/verbs/cm/event_router.hpp"

namespace rpcrdma::fabric::verbs {

/// Finds out whether a connect request comes from the port that has the address which it names.
///
/// On InfiniBand and RoCE the address is in the request's private data, which a user of an AF_IB id
/// writes. Its GID is filled in by the sender's kernel. So the address is resolved here, by ARP on
/// IPoIB, and the two GIDs are compared. Nothing can vouch for the port number.
class AddressCheck final : private EventHandler {
 public:
  /// `on_done` runs once, from the loop, and may destroy the check.
  static Result<std::unique_ptr<AddressCheck>, Fault> begin(
      EventRouter& router, rdma_cm_id& request, Function<void(Result<void, Fault>)> on_done);

  ~AddressCheck() override { cancel(); }

 private:
  AddressCheck(EventRouter& router, rdma_cm_id& request,
               Function<void(Result<void, Fault>)> on_done);

  /// Starts resolving on the next of `scopes_` that the kernel accepts.
  Result<void, Fault> resolve_next();
  void cancel();

  void on_cm_event(CmEvent event) override;
  void on_device_event(DeviceEvent /*event*/) override {}
  // The request's own CM id reports the loss.
  void on_device_lost(const Fault& /*fault*/) override {}

  EventRouter& router_;
  Address ours_;
  Address theirs_;
  std::vector<std::uint32_t> scopes_;  ///< The interfaces not yet tried; 0 leaves it to the route.
  std::optional<CmId> id_;
  HandlerId handler_id_{};  ///< While there is an `id_`.
  ibv_gid sender_;
  Function<void(Result<void, Fault>)> on_done_;
};

}  // namespace rpcrdma::fabric::verbs
