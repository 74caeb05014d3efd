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
inline constexpr std::uint32_t kNudgeWrs = 1;

/// Names an endpoint or listener in this process. It is never reused, so a late event is harmless.
using HandlerId = std::uintptr_t;

/// An asynchronous event, copied out of the library.
struct DeviceEvent {
  ibv_event_type type = IBV_EVENT_DEVICE_FATAL;
  HandlerId target = 0;  ///< 0 if it concerns a port, a CQ or the whole device.
  int port = 0;          ///< Of a port's event.
};

/// What we use only for speed, and can do without on a device that fails it.
enum class Feature : std::uint8_t {
  send_with_invalidate,
  inline_send,
  unsignalled_send,
  shared_receive_queue,
};

std::string_view to_string(Feature feature);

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

  /// The device that `id` is bound to. The first call for each port queries the device, so this
  /// runs in a command.
  static Result<std::shared_ptr<Device>, Fault> of(rdma_cm_id& id);

  /// The same if that needs no verb and no wait, and otherwise null.
  static std::shared_ptr<Device> known_for(const rdma_cm_id& id);

  ibv_context* context() const { return context_; }
  const std::string& name() const { return info_.name; }
  bool is_iwarp() const { return !info_.write_proves_path; }
  bool is_soft_roce() const { return info_.repeats_mw_operations; }
  bool is_soft_iwarp() const { return is_soft_iwarp_; }
  std::optional<int> numa_node() const { return numa_node_; }
  std::uint32_t max_completions() const { return max_completions_; }

  /// These take a port that of() has seen.
  DeviceInfo describe(std::uint8_t port);
  std::string link_of(std::uint8_t port);

  bool uses(Feature feature) const { return (disabled_ & bit_of(feature)) == 0; }

  /// True for the first caller.
  bool disable(Feature feature) {
    return (disabled_.fetch_or(bit_of(feature)) & bit_of(feature)) == 0;
  }

  /// The inline size with which a queue pair was last created.
  std::optional<std::uint32_t> working_inline_size();
  void note_inline_size(std::uint32_t size);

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
  struct Port {
    std::uint32_t max_transfer_size = 0;
    bool is_ethernet = false;
  };

  Device(ibv_context* context, const ibv_device_attr& claims);

  static unsigned bit_of(Feature feature) { return 1U << static_cast<unsigned>(feature); }
  static Result<std::shared_ptr<Device>, Fault> open(rdma_cm_id& id);
  bool has_port(std::uint8_t port);

  bool pin(rdma_cm_id& id);

  void close_descriptors();

  ibv_context* context_;
  DeviceInfo info_;
  std::uint32_t max_completions_;
  bool is_soft_iwarp_;
  std::optional<int> numa_node_;
  std::atomic<unsigned> disabled_ = 0;
  /// The inode number of its entry in sysfs, which a device that is added again does not share.
  std::optional<ino_t> identity_;
  std::atomic<bool> removed_ = false;

  // librdmacm frees a removed device's context with its last CM id, although protection domains
  // still point at the context. Holding either of these prevents that.
  OwnedId anchor_;
  OwnedDeviceList all_devices_;

  std::mutex mutex_;
  std::map<const void*, Function<void(DeviceEvent)>> subscribers_;  ///< Guarded by the mutex.
  std::map<std::uint8_t, Port> ports_;                              ///< Guarded by the mutex.
  std::optional<std::uint32_t> inline_size_;                        ///< Guarded by the mutex.
  std::size_t references_ = 0;                                      ///< Guarded by the mutex.
};

}  // namespace rpcrdma::fabric::verbs
