// Devices, their attributes and asynchronous events, and protection domains.

#include "standin/device/context.hpp"

#include <endian.h>
#include <fcntl.h>
#include <poll.h>

#include <fstream>
#include <thread>

#include "standin/device/memory.hpp"
#include "standin/device/queue_pair.hpp"

#undef ibv_query_port

namespace rpcrdma::standin {
namespace {

constexpr std::uint64_t kFirstGuid = 0x0200'0000'0000'0000;  // Locally administered.
constexpr std::uint64_t kDefaultSubnet = 0xfe80'0000'0000'0000;
constexpr int kGidTableSize = 8;

std::mutex devices_mutex;

template <std::size_t Size>
void set_text(char (&field)[Size], std::string_view text) {
  field[text.copy(field, Size - 1)] = '\0';
}

Device* make_device(Process& process, Index index) {
  const CardProfile& card = process.settings.card;
  const std::string unit =
      std::to_string(std::ranges::find(process.devices, index) - process.devices.begin());
  const std::filesystem::path directory = process.fabric.directory_of(index);
  std::error_code ignored;
  std::filesystem::create_directories(directory / "device", ignored);
  std::ofstream(directory / "device/numa_node") << "0\n";
  std::ofstream(directory / "fw_ver") << card.firmware << '\n';

  DeviceRecord& record = process.fabric->devices[index];
  auto* device = new Device{{}, index, &record, record.removals, nullptr};
  const bool iwarp = card.link == LinkLayer::iwarp;
  device->node_type = iwarp ? IBV_NODE_RNIC : IBV_NODE_CA;
  device->transport_type = iwarp ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
  set_text(device->name, std::string(card.device_prefix) + unit);
  set_text(device->dev_name, "uverbs" + unit);
  set_text(device->dev_path, directory.native());
  set_text(device->ibdev_path, directory.native());
  return device;
}

/// Null while it is removed. Needs devices_mutex.
Device* present_device(Process& process, Index index) {
  static auto& known = *new std::map<std::tuple<Index, Index, std::uint32_t>, Device*>;
  const DeviceRecord& record = process.fabric->devices[index];
  if ((record.obstacles & DeviceRecord::kRemoved) != 0) {
    return nullptr;
  }
  Device*& device = known[{process.index, index, record.removals}];
  if (device == nullptr) {
    device = make_device(process, index);
  }
  return device;
}

ibv_context_ops operations_of(const CardProfile& card) {
  ibv_context_ops ops{};
  if (card.windows == Windows::working) {
    ops.alloc_mw = allocate_window;
    ops.dealloc_mw = deallocate_window;
  }
  ops.poll_cq = [](ibv_cq* cq, int room, ibv_wc* out) {
    return CompletionQueue::of(cq).poll({out, static_cast<std::size_t>(room)});
  };
  ops.req_notify_cq = [](ibv_cq* cq, int /*solicited_only*/) {
    CompletionQueue::of(cq).record.armed = true;
    return 0;
  };
  ops.post_send = [](ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr** bad) {
    return QueuePair::of(qp).post_send(wr, bad);
  };
  ops.post_recv = [](ibv_qp* qp, ibv_recv_wr* wr, ibv_recv_wr** bad) {
    return QueuePair::of(qp).post_receive(wr, bad);
  };
  ops.post_srq_recv = [](ibv_srq* srq, ibv_recv_wr* wr, ibv_recv_wr** bad) {
    return static_cast<SharedReceiveQueue*>(srq)->queue.post(wr, bad);
  };
  return ops;
}

Context* open_context(Device& device) {
  if (device.is_removed()) {
    return null_with(ENODEV);
  }
  Process& process = Process::get();
  UniqueFd commands(::open("/dev/null", O_RDWR | O_CLOEXEC));
  Bell events = process.fabric.make_bell();
  UniqueFd fifo(std::exchange(events.descriptor, -1));
  if (!commands || !fifo) {
    return nullptr;
  }
  ::fcntl(fifo.get(), F_SETPIPE_SZ, 1 << 20);
  const std::scoped_lock lock(process.fabric);
  ContextRecord* record = process.fabric->contexts.claim(process.index);
  if (record == nullptr) {
    return null_with(ENOMEM);
  }
  record->device = device.index;
  record->events = events;
  return new Context{{.device = &device,
                      .ops = operations_of(process.settings.card),
                      .cmd_fd = commands.release(),
                      .async_fd = fifo.release(),
                      .num_comp_vectors = 4},
                     process,
                     *record,
                     events};
}

/// False if the object that the token names has been destroyed.
bool decode(Context& context, std::uint32_t token, ibv_async_event& event) {
  const std::uint32_t subject = token & 0xff'ffffU;
  event = {.event_type = static_cast<ibv_event_type>(token >> 24U)};
  switch (event.event_type) {
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_DEVICE_FATAL:
      event.element.port_num = static_cast<int>(subject);
      return true;
    case IBV_EVENT_CQ_ERR:
      event.element.cq = CompletionQueue::for_event(context, subject);
      return event.element.cq != nullptr;
    default:
      context.process.with_qp(subject, [&event](QueuePair& qp) {
        qp.unacknowledged.add();
        event.element.qp = &qp;
      });
      return event.element.qp != nullptr;
  }
}

/// RoCE has two entries for each address: version 1, and then version 2.
int query_gid(Context& context, std::uint32_t port, std::uint32_t index, ibv_gid_entry& entry) {
  const Device& device = context.own_device();
  if (device.is_removed() || port != 1 || index >= kGidTableSize) {
    return device.is_removed() ? EIO : EINVAL;
  }
  const bool roce = context.card().link == LinkLayer::roce;
  if (index >= (roce ? 2 * device.record->address_count : 1)) {
    return ENODATA;
  }
  entry = gid_of(context.process.fabric, device.index, device.record->addresses[index / 2]);
  if (std::exchange(entry.gid_index, index) != index) {
    entry.gid_type = IBV_GID_TYPE_ROCE_V1;
  }
  return 0;
}

}  // namespace

void Unacknowledged::wait() const {
  while (count_ != 0) {
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
}

Context* Context::for_manager(Index device) {
  Process& process = Process::get();
  const std::scoped_lock lock(devices_mutex);
  Device* present = present_device(process, device);
  if (present == nullptr) {
    return null_with(ENODEV);
  }
  if (present->managers_context == nullptr) {
    present->managers_context = open_context(*present);
  }
  return present->managers_context;
}

int Context::command(std::string_view verb, std::size_t commands) const {
  process.slow_verb(own_device().index, verb, commands);
  return own_device().is_removed() ? EIO : 0;
}

int Context::release(std::string_view verb, std::size_t commands) const {
  const int error = command(verb, commands);
  return error != 0 && std::getenv("RDMAV_ALLOW_DISASSOC_DESTROY") == nullptr ? error : 0;
}

void Context::raise(ibv_event_type type, std::uint32_t subject) const {
  process.fabric.ring(events, async_token(type, subject));
}

ibv_gid_entry gid_of(Fabric& fabric, Index device, const Ip& address) {
  const DeviceRecord& record = fabric->devices[device];
  ibv_gid_entry entry{.port_num = 1, .gid_type = IBV_GID_TYPE_IB};
  if (record.link == LinkLayer::roce) {
    std::ranges::copy(address.octets, entry.gid.raw);
    const auto place = std::ranges::find(record.addresses, address) - record.addresses.begin();
    entry.gid_index = static_cast<std::uint32_t>(2 * place + 1);
    entry.gid_type = IBV_GID_TYPE_ROCE_V2;
  } else {
    entry.gid.global = {htobe64(kDefaultSubnet), htobe64(kFirstGuid + device)};
  }
  return entry;
}

STANDIN_EXPORT ibv_device** ibv_get_device_list(int* num_devices) {
  Process& process = Process::get();
  const std::scoped_lock lock(devices_mutex);
  auto** list = new ibv_device*[process.devices.size() + 1]();
  int count = 0;
  for (const Index index : process.devices) {
    if (Device* device = present_device(process, index)) {
      list[count++] = device;
    }
  }
  if (num_devices != nullptr) {
    *num_devices = count;
  }
  return list;
}

STANDIN_EXPORT void ibv_free_device_list(ibv_device** list) { delete[] list; }

STANDIN_EXPORT const char* ibv_get_device_name(ibv_device* device) { return device->name; }

STANDIN_EXPORT __be64 ibv_get_device_guid(ibv_device* device) {
  return htobe64(kFirstGuid + static_cast<Device*>(device)->index);
}

STANDIN_EXPORT ibv_context* ibv_open_device(ibv_device* device) {
  return open_context(*static_cast<Device*>(device));
}

STANDIN_EXPORT int ibv_close_device(ibv_context* context) {
  const std::unique_ptr<Context> own(&Context::of(context));
  const std::scoped_lock lock(own->process.fabric);
  own->record.owner = 0;
  own->process.fabric.remove_bell(own->events);
  ::close(own->async_fd);
  return ::close(own->cmd_fd);
}

STANDIN_EXPORT int ibv_query_device(ibv_context* context, ibv_device_attr* device_attr) {
  const CardProfile& card = Context::of(context).card();
  const unsigned windows = IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B;
  const int plenty = kMaxQps - 1;
  *device_attr = {.node_guid = ::ibv_get_device_guid(context->device),
                  .sys_image_guid = ::ibv_get_device_guid(context->device),
                  .max_mr_size = UINT64_MAX,
                  .page_size_cap = ~std::uint64_t{4095},
                  .vendor_id = card.vendor_id,
                  .vendor_part_id = card.part_id,
                  .max_qp = plenty,
                  .max_qp_wr = static_cast<int>(card.max_qp_wr),
                  .device_cap_flags =
                      IBV_DEVICE_MEM_MGT_EXTENSIONS |
                      (card.link != LinkLayer::iwarp ? unsigned{IBV_DEVICE_RC_RNR_NAK_GEN} : 0U) |
                      (card.windows != Windows::absent ? windows : 0U),
                  .max_sge = static_cast<int>(card.max_sge),
                  .max_sge_rd = static_cast<int>(card.max_sge_rd),
                  .max_cq = plenty,
                  .max_cqe = static_cast<int>(card.max_cqe),
                  .max_mr = 1 << 21,
                  .max_pd = plenty,
                  .max_qp_rd_atom = static_cast<int>(card.max_rd_atom),
                  .max_res_rd_atom = plenty * static_cast<int>(card.max_rd_atom),
                  .max_qp_init_rd_atom = static_cast<int>(card.max_rd_atom),
                  .max_mw = card.windows != Windows::absent ? 1 << 21 : 0,
                  .max_srq = card.max_srq_wr > 0 ? plenty : 0,
                  .max_srq_wr = static_cast<int>(card.max_srq_wr),
                  .max_srq_sge = card.max_srq_wr > 0 ? static_cast<int>(card.max_sge) : 0,
                  .max_pkeys = 1,
                  .phys_port_cnt = 1};
  set_text(device_attr->fw_ver, card.firmware);
  return Context::of(context).command("query_device", 1);
}

STANDIN_EXPORT int ibv_query_port(ibv_context* context, std::uint8_t port_num,
                                  _compat_ibv_port_attr* port_attr) {
  const Context& own = Context::of(context);
  const bool down = (own.own_device().record->obstacles & DeviceRecord::kPortDown) != 0;
  const bool infiniband = own.card().link == LinkLayer::infiniband;
  const ibv_port_attr port{
      .state = down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE,
      .max_mtu = IBV_MTU_4096,
      .active_mtu = infiniband ? IBV_MTU_4096 : IBV_MTU_1024,
      .gid_tbl_len = kGidTableSize,
      .max_msg_sz = kMaxMessage,
      .pkey_tbl_len = 1,
      .lid = static_cast<std::uint16_t>(infiniband ? own.own_device().index : 0),
      .active_width = 2,   // Four lanes,
      .active_speed = 32,  // of 25 Gb/s.
      .phys_state = static_cast<std::uint8_t>(down ? 3 : 5),
      .link_layer = static_cast<std::uint8_t>(infiniband ? IBV_LINK_LAYER_INFINIBAND
                                                         : IBV_LINK_LAYER_ETHERNET)};
  std::memcpy(port_attr, &port, offsetof(ibv_port_attr, flags));  // The old structure ends there.
  return port_num == 1 ? own.command("query_port", 2) : EINVAL;
}

STANDIN_EXPORT int _ibv_query_gid_ex(ibv_context* context, std::uint32_t port_num,
                                     std::uint32_t gid_index, ibv_gid_entry* entry,
                                     std::uint32_t flags, std::size_t entry_size) {
  return flags != 0 || entry_size < sizeof *entry
             ? EINVAL
             : query_gid(Context::of(context), port_num, gid_index, *entry);
}

STANDIN_EXPORT int ibv_query_gid(ibv_context* context, std::uint8_t port_num, int index,
                                 ibv_gid* gid) {
  ibv_gid_entry entry{};
  const int error =
      query_gid(Context::of(context), port_num, static_cast<std::uint32_t>(index), entry);
  *gid = entry.gid;
  return fail_with(error == ENODATA ? 0 : error);
}

STANDIN_EXPORT int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  Context& own = Context::of(context);
  std::uint32_t token = 0;
  do {
    if (pollfd fifo{own.async_fd, POLLIN, 0};
        own.own_device().is_removed() && ::poll(&fifo, 1, 0) < 1) {
      return fail_with(EIO);
    }
    if (::read(own.async_fd, &token, sizeof token) != sizeof token) {
      return fail_with(own.own_device().is_removed() ? EIO : errno);
    }
  } while (!decode(own, token, *event));
  return 0;
}

STANDIN_EXPORT void ibv_ack_async_event(ibv_async_event* event) {
  const ibv_event_type type = event->event_type;
  if (type == IBV_EVENT_CQ_ERR) {
    CompletionQueue::of(event->element.cq).unacknowledged.acknowledge(1);
  } else if (type != IBV_EVENT_PORT_ACTIVE && type != IBV_EVENT_PORT_ERR &&
             type != IBV_EVENT_DEVICE_FATAL) {
    QueuePair::of(event->element.qp).unacknowledged.acknowledge(1);
  }
}

STANDIN_EXPORT ibv_pd* ibv_alloc_pd(ibv_context* context) {
  if (const int error = Context::of(context).command("alloc_pd", 1); error != 0) {
    return null_with(error);
  }
  return new Domain{{.context = context}, ++Context::of(context).process.fabric->serials, 0};
}

STANDIN_EXPORT int ibv_dealloc_pd(ibv_pd* pd) {
  if (const int error = Context::of(pd->context).release("dealloc_pd", 1); error != 0) {
    return error;
  }
  if (Domain::of(pd).users != 0) {
    return EBUSY;
  }
  delete &Domain::of(pd);
  return 0;
}

}  // namespace rpcrdma::standin
