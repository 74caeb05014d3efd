#include "lib/fabric/verbs/device.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "lib/fabric/verbs/diagnosis.hpp"
#include "support/processors.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::fabric::verbs {
namespace {

constexpr std::uint32_t kMaxTransferSize = 1U << 30U;
constexpr std::uint32_t kUnknownTransferSize = 1U << 20U;  // MANA reports none.
constexpr int kMaxCompletions = (1 << 18) - 1;             // 16 MiB of a card's entries.
constexpr std::uint32_t kSoftRoceVendor = 0xFFFFFF;
constexpr std::uint32_t kSoftIwarpVendor = 0x626D74;
constexpr std::uint32_t kBroadcomVendor = 0x14E4;
constexpr std::uint32_t kVmwareVendor = 0x15AD;
/// No verb tells. On mlx5 a send queue entry takes up to 512 bytes, and its room in a CQ 64, or
/// more while that CQ is new.
constexpr std::uint32_t kLockedBytesPerWr = 640;
constexpr int kMaxReadDepth = 254;  // The field is a byte, and librdmacm reads 255 as "any".

std::uint32_t limited(int claim, int lowest, int highest) {
  return static_cast<std::uint32_t>(std::clamp(claim, lowest, highest));
}

DeviceInfo summarize(ibv_device& device, const ibv_device_attr& claims) {
  constexpr int kMaxSges = WorkRequest::kMaxSges;
  const bool iwarp = device.transport_type == IBV_TRANSPORT_IWARP;
  const unsigned flags = claims.device_cap_flags;
  const bool has_memory_windows =
      (flags & (IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B)) != 0;
  return {.name = ::ibv_get_device_name(&device),
          // Both queues share one completion queue.
          .max_queue_depth = limited(
              std::min(claims.max_qp_wr, claims.max_cqe / 2) - int{kNudgeWrs}, 0, claims.max_qp_wr),
          .max_send_sge = limited(claims.max_sge, 1, kMaxSges),
          .max_read_sge = limited(std::min(claims.max_sge, claims.max_sge_rd), 1, kMaxSges),
          .max_ird = limited(claims.max_qp_rd_atom, 0, kMaxReadDepth),
          .max_ord = limited(claims.max_qp_init_rd_atom, 0, kMaxReadDepth),
          .has_memory_windows = has_memory_windows,
          .has_send_with_invalidate =
              has_memory_windows || (flags & IBV_DEVICE_MEM_MGT_EXTENSIONS) != 0,
          .read_sink_needs_remote_write = iwarp,
          .repeats_mw_operations = claims.vendor_id == kSoftRoceVendor,
          .windows_are_unsafe = claims.vendor_id == kSoftRoceVendor,
          .write_proves_path = !iwarp,
          .send_with_invalidate_is_suspect =
              claims.vendor_id == kBroadcomVendor || claims.vendor_id == kVmwareVendor,
          // iWARP has no RNR retry, so a shared queue that ran dry would end connections.
          .max_shared_depth = iwarp || claims.max_srq <= 0
                                  ? 0
                                  : limited(std::min(claims.max_srq_wr, claims.max_cqe / 2), 0,
                                            kMaxCompletions / 2),
          .locked_bytes_per_wr = kLockedBytesPerWr};
}

/// bnxt_re claims type 2 windows, and its provider cannot allocate one.
bool lacks_windows(ibv_context* context) {
  const OwnedPd domain(::ibv_alloc_pd(context));
  errno = 0;
  return domain && !OwnedMw(::ibv_alloc_mw(domain.get(), IBV_MW_TYPE_2)) && errno != ENOMEM;
}

struct OpenDevices {
  std::mutex mutex;
  std::map<ibv_context*, std::weak_ptr<Device>> by_context;
};

/// It is never destroyed, since a command may still be running as the process exits.
OpenDevices& open_devices() {
  static auto* const registry = new OpenDevices;
  return *registry;
}

std::optional<ino_t> identity_of(const ibv_device& device) {
  struct stat status{};
  return ::stat(device.dev_path, &status) == 0 ? std::optional(status.st_ino) : std::nullopt;
}

std::optional<DeviceEvent> copy_of(const ibv_async_event& event) {
  switch (event.event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
      return DeviceEvent{event.event_type,
                         reinterpret_cast<HandlerId>(event.element.qp->qp_context)};
    case IBV_EVENT_PORT_ERR:
      return DeviceEvent{.type = event.event_type, .port = event.element.port_num};
    case IBV_EVENT_CQ_ERR:
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_DEVICE_FATAL:
      return DeviceEvent{event.event_type};
    default:
      return std::nullopt;
  }
}

}  // namespace

Device::Reference::Reference(std::shared_ptr<Device> device) : device_(std::move(device)) {
  const std::scoped_lock lock(device_->mutex_);
  ++device_->references_;
}

Device::Reference::~Reference() {
  const std::scoped_lock lock(device_->mutex_);
  if (--device_->references_ == 0 && device_->removed_) {
    device_->close_descriptors();
  }
}

std::string_view to_string(Feature feature) {
  constexpr std::array kNames{"send_with_invalidate", "inline_send", "unsignalled_send",
                              "shared_receive_queue"};
  return kNames.at(static_cast<std::size_t>(feature));
}

Result<std::shared_ptr<Device>, Fault> Device::of(rdma_cm_id& id) {
  OpenDevices& registry = open_devices();
  const std::scoped_lock lock(registry.mutex);
  std::erase_if(registry.by_context, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<Device> device = registry.by_context[id.verbs].lock();
  if (!device) {
    auto opened = open(id);
    if (!opened) {
      return opened;
    }
    registry.by_context[id.verbs] = device = *std::move(opened);
  }
  if (!device->has_port(id.port_num)) {
    ibv_port_attr claims{};
    if (const int number = ibv_query_port(id.verbs, id.port_num, &claims); number != 0) {
      return explain_verb(number, "query the port", device->name());
    }
    const std::scoped_lock ports_lock(device->mutex_);
    device->ports_[id.port_num] = {claims.max_msg_sz == 0
                                       ? kUnknownTransferSize
                                       : std::min(claims.max_msg_sz, kMaxTransferSize),
                                   claims.link_layer == IBV_LINK_LAYER_ETHERNET};
  }
  return device;
}

std::shared_ptr<Device> Device::known_for(const rdma_cm_id& id) {
  OpenDevices& registry = open_devices();
  const std::unique_lock lock(registry.mutex, std::try_to_lock);
  if (!lock) {
    return nullptr;
  }
  const auto found = registry.by_context.find(id.verbs);
  std::shared_ptr<Device> device =
      found != registry.by_context.end() ? found->second.lock() : nullptr;
  return device && device->has_port(id.port_num) ? device : nullptr;
}

Result<std::shared_ptr<Device>, Fault> Device::open(rdma_cm_id& id) {
  const char* name = ::ibv_get_device_name(id.verbs->device);
  ibv_device_attr claims{};
  if (const int number = ::ibv_query_device(id.verbs, &claims); number != 0) {
    return explain_verb(number, "query the device", name);
  }
  std::shared_ptr<Device> device(new Device(id.verbs, claims));
  if (!device->pin(id) || !make_nonblocking(id.verbs->async_fd)) {
    return explain_verb(errno, "keep the device open", name);
  }
  bool& has_windows = device->info_.has_memory_windows;
  has_windows = has_windows && !lacks_windows(id.verbs);
  return device;
}

Device::Device(ibv_context* context, const ibv_device_attr& claims)
    : context_(context),
      info_(summarize(*context->device, claims)),
      max_completions_(limited(claims.max_cqe, 1, kMaxCompletions)),
      is_soft_iwarp_(claims.vendor_id == kSoftIwarpVendor),
      numa_node_(numa_node_of_device(context->device->ibdev_path)),
      identity_(identity_of(*context->device)) {
  // siw lends the pages of an unsignalled WR to TCP, and completes the next WR before TCP has done
  // with them. A buffer that is then reused would change bytes that are yet to be sent.
  if (is_soft_iwarp_) {
    disable(Feature::unsignalled_send);
  }
}

bool Device::has_port(std::uint8_t port) {
  const std::scoped_lock lock(mutex_);
  return ports_.contains(port);
}

bool Device::pin(rdma_cm_id& id) {
  sockaddr_storage local{};
  Address::from_sockaddr(*::rdma_get_local_addr(&id))
      .value_or(Address())
      .with_port(0)
      .to_sockaddr(local);
  rdma_cm_id* anchor = nullptr;
  if (::rdma_create_id(nullptr, &anchor, nullptr, RDMA_PS_TCP) == 0) {
    anchor_.reset(anchor);
    if (::rdma_bind_addr(anchor, reinterpret_cast<sockaddr*>(&local)) == 0 &&
        anchor->verbs == context_) {
      return true;
    }
    anchor_.reset();
  }
  // This is the second choice, because it opens every other device too.
  all_devices_.reset(::rdma_get_devices(nullptr));
  return all_devices_ != nullptr;
}

DeviceInfo Device::describe(std::uint8_t port) {
  DeviceInfo info = info_;
  info.lockable_bytes = lockable_bytes();
  info.has_send_with_invalidate &= uses(Feature::send_with_invalidate);
  info.max_shared_depth = uses(Feature::shared_receive_queue) ? info.max_shared_depth : 0;
  const std::scoped_lock lock(mutex_);
  info.max_transfer_size = ports_.at(port).max_transfer_size;
  return info;
}

std::string Device::link_of(std::uint8_t port) {
  const std::scoped_lock lock(mutex_);
  return is_iwarp() ? "iWARP" : ports_.at(port).is_ethernet ? "RoCE" : "InfiniBand";
}

std::optional<std::uint32_t> Device::working_inline_size() {
  const std::scoped_lock lock(mutex_);
  return inline_size_;
}

void Device::note_inline_size(std::uint32_t size) {
  const std::scoped_lock lock(mutex_);
  inline_size_ = size;
}

void Device::subscribe(const void* subscriber, Function<void(DeviceEvent)> deliver) {
  const std::scoped_lock lock(mutex_);
  subscribers_.emplace(subscriber, std::move(deliver));
}

void Device::unsubscribe(const void* subscriber) {
  const std::scoped_lock lock(mutex_);
  subscribers_.erase(subscriber);
}

void Device::read_events() {
  ibv_async_event event{};
  while (::ibv_get_async_event(context_, &event) == 0) {
    // Until the acknowledgement, the queue that the event names cannot be destroyed.
    const std::optional<DeviceEvent> copy = copy_of(event);
    ::ibv_ack_async_event(&event);
    if (copy) {
      const std::scoped_lock lock(mutex_);
      for (const auto& [subscriber, deliver] : subscribers_) {
        deliver(*copy);
      }
    }
  }
  if (errno == EIO) {
    mark_removed();
  }
}

bool Device::is_removed() {
  if (identity_) {
    const std::optional<ino_t> now = identity_of(*context_->device);
    if (now ? now != identity_ : errno == ENOENT) {
      mark_removed();
    }
  }
  return removed_;
}

// With drivers such as rxe and siw, `rdma link delete` waits until every process has closed the
// device, and librdmacm does not close it until some other device has appeared. So we close it,
// and leave a harmless file under each number for librdmacm to close in its own time.
void Device::close_descriptors() {
  const UniqueFd nothing(::open("/dev/null", O_RDONLY | O_CLOEXEC));
  for (const int descriptor : {context_->async_fd, context_->cmd_fd}) {
    ::dup3(nothing.get(), descriptor, O_CLOEXEC);
  }
}

}  // namespace rpcrdma::fabric::verbs
