#include "lib/fabric/verbs/device.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "lib/fabric/verbs/diagnosis.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::fabric::verbs {
namespace {

constexpr std::uint32_t kMaxTransferSize = 1U << 30U;
constexpr std::uint32_t kSoftRoceVendor = 0xFFFFFF;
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
          .max_queue_depth = limited(std::min(claims.max_qp_wr, claims.max_cqe / 2) - kZeroWriteWrs,
                                     0, claims.max_qp_wr),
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
          .write_proves_path = !iwarp};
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
    case IBV_EVENT_CQ_ERR:
      return DeviceEvent{event.event_type,
                         reinterpret_cast<HandlerId>(event.element.cq->cq_context)};
    case IBV_EVENT_DEVICE_FATAL:
      return DeviceEvent{event.event_type};
    default:
      return std::nullopt;  // A port that goes down may be back before any retry runs out.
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

Result<std::shared_ptr<Device>, Fault> Device::of(rdma_cm_id& id) {
  static std::mutex mutex;
  static std::map<ibv_context*, std::weak_ptr<Device>> open_devices;
  const std::scoped_lock lock(mutex);
  std::erase_if(open_devices, [](const auto& entry) { return entry.second.expired(); });
  if (std::shared_ptr<Device> known = open_devices[id.verbs].lock()) {
    return known;
  }
  const char* name = ::ibv_get_device_name(id.verbs->device);
  ibv_device_attr claims{};
  if (const int number = ::ibv_query_device(id.verbs, &claims); number != 0) {
    return explain_verb(number, "query the device", name);
  }
  std::shared_ptr<Device> device(new Device(id.verbs, summarize(*id.verbs->device, claims)));
  if (!device->pin(id) || !make_nonblocking(id.verbs->async_fd)) {
    return explain_verb(errno, "keep the device open", name);
  }
  open_devices[id.verbs] = device;
  return device;
}

Device::Device(ibv_context* context, DeviceInfo info)
    : context_(context), info_(std::move(info)), identity_(identity_of(*context->device)) {}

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

Result<DeviceInfo, Fault> Device::describe(std::uint8_t port) const {
  ibv_port_attr claims{};
  if (const int number = ibv_query_port(context_, port, &claims); number != 0) {
    return explain_verb(number, "query the port", name());
  }
  DeviceInfo info = info_;
  info.max_transfer_size = std::min(claims.max_msg_sz, kMaxTransferSize);
  info.lockable_bytes = lockable_bytes();
  return info;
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

unsigned remote_flags(AccessFlags access) {
  return (access.remote_read ? unsigned{IBV_ACCESS_REMOTE_READ} : 0U) |
         (access.remote_write ? unsigned{IBV_ACCESS_REMOTE_WRITE} : 0U);
}

Result<std::unique_ptr<MemoryRegion>, Fault> VerbsDomain::register_memory(
    std::span<std::byte> memory, AccessFlags access) {
  const unsigned flags = remote_flags(access) |
                         (access.local_write ? unsigned{IBV_ACCESS_LOCAL_WRITE} : 0U) |
                         (access.mw_bind ? unsigned{IBV_ACCESS_MW_BIND} : 0U);
  OwnedMr region(::ibv_reg_mr_iova2(handle(), memory.data(), memory.size(),
                                    reinterpret_cast<std::uintptr_t>(memory.data()), flags));
  if (!region) {
    return explain_registration(errno, memory.size(), device_->name());
  }
  return std::unique_ptr<MemoryRegion>(
      std::make_unique<VerbsRegion>(shared_from_this(), std::move(region)));
}

}  // namespace rpcrdma::fabric::verbs
