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

/// A send queue is this much deeper than its user asks, for a zero-length Write.
inline constexpr int kZeroWriteWrs = 1;

/// Names an endpoint or listener in this process. It is never reused, so a late event is harmless.
using HandlerId = std::uintptr_t;

/// An asynchronous event, copied out of the library.
struct DeviceEvent {
  ibv_event_type type = IBV_EVENT_DEVICE_FATAL;
  HandlerId target = 0;  ///< 0 if it concerns the whole device.
};

/// An open RDMA device. librdmacm opens each one once for the whole process, so all fabrics on all
/// threads share this object, and any thread may call it.
class Device {
 public:
  /// A counted reference, held by whatever has queues on the device or watches its descriptors. A
  /// removed device is closed when its last reference ends.
  class Reference {
   public:
    explicit Reference(std::shared_ptr<Device> device);
    Reference(const Reference&) = delete;
    Reference& operator=(const Reference&) = delete;
    ~Reference();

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

  /// Checks sysfs too, since the kernel may wait for us to close the device before it sends any
  /// event.
  bool is_removed();

 private:
  Device(ibv_context* context, DeviceInfo info);

  bool pin(rdma_cm_id& id);

  void close_descriptors();

  ibv_context* context_;
  DeviceInfo info_;
  /// The inode number of its entry in sysfs, which a device that is added again does not share.
  std::optional<ino_t> identity_;
  std::atomic<bool> removed_ = false;

  // librdmacm frees a removed device's context with its last CM id, although protection domains
  // still point at the context. Holding either of these prevents that.
  OwnedId anchor_;
  OwnedDeviceList all_devices_;

  std::mutex mutex_;
  std::map<const void*, Function<void(DeviceEvent)>> subscribers_;  ///< Guarded by the mutex.
  std::size_t references_ = 0;                                      ///< Guarded by the mutex.
};

class VerbsDomain final : public ProtectionDomain,
                          public std::enable_shared_from_this<VerbsDomain> {
 public:
  VerbsDomain(std::shared_ptr<Device> device, OwnedPd handle)
      : device_(std::move(device)), handle_(std::move(handle)) {}

  Result<std::unique_ptr<MemoryRegion>, Fault> register_memory(std::span<std::byte> memory,
                                                               AccessFlags access) override;

  const Device& device() const { return *device_; }
  ibv_pd* handle() const { return handle_.get(); }

 private:
  std::shared_ptr<Device> device_;
  OwnedPd handle_;
};

class VerbsRegion final : public MemoryRegion {
 public:
  VerbsRegion(std::shared_ptr<VerbsDomain> domain, OwnedMr handle)
      : domain_(std::move(domain)), handle_(std::move(handle)) {}

  std::uint32_t lkey() const override { return handle_->lkey; }
  std::uint32_t rkey() const override { return handle_->rkey; }
  ibv_mr* handle() const { return handle_.get(); }

 private:
  std::shared_ptr<VerbsDomain> domain_;
  OwnedMr handle_;
};

/// The remote access flags, which memory windows and MRs share.
unsigned remote_flags(AccessFlags access);

}  // namespace rpcrdma::fabric::verbs
