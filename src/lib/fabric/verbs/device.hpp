#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "lib/fabric/fabric.hpp"
#include "lib/fabric/verbs/handles.hpp"

namespace rpcrdma::fabric::verbs {

/// A send queue is this much deeper than its user asks, for a nudge.
inline constexpr int kNudgeSlots = 1;

/// Names an endpoint or listener in this process. It is never reused, so a late event is harmless.
using Token = std::uintptr_t;

/// An asynchronous event, copied out of the library.
struct DeviceEvent {
  ibv_event_type type = IBV_EVENT_DEVICE_FATAL;
  Token target = 0;  ///< 0 if it concerns the whole device.
};

/// An open RDMA device. librdmacm opens each one once for the whole process, so all fabrics on all
/// threads share this object, and any thread may call it.
class Device {
 public:
  /// Held by whatever has queues on the device, or watches its descriptors.
  class Lease {
   public:
    explicit Lease(std::shared_ptr<Device> device);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

   private:
    std::shared_ptr<Device> device_;
  };

  /// The device that `id` is bound to.
  static Result<std::shared_ptr<Device>, Fault> of(rdma_cm_id& id);

  ibv_context* context() const { return context_; }
  const std::string& name() const { return info_.name; }
  bool is_iwarp() const { return !info_.write_proves_path; }
  Result<DeviceInfo, Fault> describe(std::uint8_t port) const;

  /// `deliver` runs on whichever thread read the event, under a lock. It should only post.
  void subscribe(const void* subscriber, Function<void(DeviceEvent)> deliver);
  void unsubscribe(const void* subscriber);

  /// Gives every waiting event to every subscriber.
  void read_events();

  void mark_removed() { removed_ = true; }

  /// Also looks, since the kernel may wait for us to let go before it says anything.
  bool is_removed();

 private:
  Device(ibv_context* context, DeviceInfo info);

  bool pin(rdma_cm_id& id);

  void let_go();

  ibv_context* context_;
  DeviceInfo info_;
  std::optional<ino_t> identity_;  ///< Of its entry in sysfs, which a successor does not share.
  std::atomic<bool> removed_ = false;

  // librdmacm frees a removed device's context with its last id, although domains still point at
  // it. Either of these keeps it from doing so.
  OwnedId anchor_;
  OwnedDeviceList all_devices_;

  std::mutex mutex_;
  std::map<const void*, Function<void(DeviceEvent)>> subscribers_;  ///< Guarded by the mutex.
  std::size_t leases_ = 0;                                          ///< Guarded by the mutex.
};

class VerbsDomain final : public Domain, public std::enable_shared_from_this<VerbsDomain> {
 public:
  VerbsDomain(std::shared_ptr<Device> device, OwnedDomain handle)
      : device_(std::move(device)), handle_(std::move(handle)) {}

  Result<std::unique_ptr<Region>, Fault> register_memory(std::span<std::byte> memory,
                                                         Access access) override;

  const Device& device() const { return *device_; }
  ibv_pd* handle() const { return handle_.get(); }

 private:
  std::shared_ptr<Device> device_;
  OwnedDomain handle_;
};

class VerbsRegion final : public Region {
 public:
  VerbsRegion(std::shared_ptr<VerbsDomain> domain, OwnedRegion handle)
      : domain_(std::move(domain)), handle_(std::move(handle)) {}

  std::uint32_t local_key() const override { return handle_->lkey; }
  std::uint32_t remote_key() const override { return handle_->rkey; }
  ibv_mr* handle() const { return handle_.get(); }

 private:
  std::shared_ptr<VerbsDomain> domain_;
  OwnedRegion handle_;
};

/// The flags that a window can have, which a region has too.
unsigned remote_flags(Access access);

}  // namespace rpcrdma::fabric::verbs
