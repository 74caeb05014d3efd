#include "standin/fabric/control.hpp"

#include <csignal>
#include <cstdlib>
#include <set>

#include "standin/fabric/manager.hpp"

namespace rpcrdma::standin {
namespace {

constexpr std::array kCounterNames{
    "doorbells",          "sends",      "inline_sends",  "sends_with_invalidate", "writes",
    "zero_length_writes", "reads",      "binds",         "local_invalidates",     "signalled",
    "rnr_naks",           "failed_wrs", "lost_receives", "connect_requests",      "qps_created"};
static_assert(kCounterNames.size() == static_cast<std::size_t>(Counter::end));

const char* named_directory() {
  const char* directory = std::getenv("RPCRDMA_STANDIN_FABRIC");
  if (directory == nullptr) {
    throw std::runtime_error("RPCRDMA_STANDIN_FABRIC names no directory");
  }
  return directory;
}

void add_to(std::map<std::string, std::uint64_t>& totals, const Counters& counters) {
  for (std::size_t counter = 0; counter < kCounterNames.size(); ++counter) {
    totals[kCounterNames[counter]] += counters.values[counter];
  }
}

}  // namespace

Control::Control() : fabric_(named_directory()) {}

std::vector<Index> Control::devices_of(const std::string& target) {
  constexpr std::string_view kHost = "host:";
  const bool whole_host = target.starts_with(kHost);
  const std::optional<Ip> address = Ip::parse(target.substr(whole_host ? kHost.size() : 0));
  const std::scoped_lock lock(fabric_);
  const Index named = address ? fabric_.device_with(*address) : 0;
  if (named == 0) {
    throw std::runtime_error("no device has the address " + target);
  }
  std::vector<Index> devices;
  for (const DeviceRecord& device : fabric_->devices.all()) {
    const Index index = fabric_->devices.index_of(device);
    if (index == named || (whole_host && device.host == fabric_->devices[named].host)) {
      devices.push_back(index);
    }
  }
  return devices;
}

void Control::announce(Index device, ibv_event_type type) {
  const std::scoped_lock lock(fabric_);
  for (const ContextRecord& context : fabric_->contexts.all()) {
    if (context.owner != 0 && context.device == device) {
      fabric_.ring(context.events, async_token(type, 1));
    }
  }
}

void Control::cut(const std::string& target) {
  for (const Index device : devices_of(target)) {
    fabric_->devices[device].obstacles |= DeviceRecord::kCut;
  }
}

void Control::restore(const std::string& target) {
  for (const Index device : devices_of(target)) {
    fabric_->devices[device].obstacles &= ~DeviceRecord::kCut;
  }
}

void Control::port_down(const std::string& target) {
  for (const Index device : devices_of(target)) {
    fabric_->devices[device].obstacles |= DeviceRecord::kPortDown;
    announce(device, IBV_EVENT_PORT_ERR);
  }
}

void Control::port_up(const std::string& target) {
  for (const Index device : devices_of(target)) {
    fabric_->devices[device].obstacles &= ~DeviceRecord::kPortDown;
    announce(device, IBV_EVENT_PORT_ACTIVE);
  }
}

void Control::remove(const std::string& target) {
  for (const Index device : devices_of(target)) {
    fabric_->devices[device].obstacles |= DeviceRecord::kRemoved;
    std::filesystem::remove_all(fabric_.directory_of(device));
    announce(device, IBV_EVENT_DEVICE_FATAL);
    Manager manager(fabric_);
    ++fabric_->devices[device].removals;
    for (ContextRecord& context : fabric_->contexts.all()) {
      if (context.device == device) {
        context.device = 0;
      }
    }
    for (IdRecord& id : fabric_->ids.all()) {
      if (id.owner != 0 && id.device == device) {
        id.state = CmState::closed;
        manager.post(id, RDMA_CM_EVENT_DEVICE_REMOVAL);
      }
    }
    for (QpRecord& qp : fabric_->qps.all()) {
      if (qp.qp_num != 0 && qp.device == device) {
        fabric_.fail(qp);
      }
    }
  }
}

void Control::plug(const std::string& target) {
  for (const Index device : devices_of(target)) {
    fabric_->devices[device].obstacles &= ~DeviceRecord::kRemoved;
  }
}

void Control::lose_rtu(const std::string& target) {
  for (const Index device : devices_of(target)) {
    const std::scoped_lock lock(fabric_);
    ++fabric_->devices[device].rtus_to_lose;
  }
}

void Control::refuse_zero_length_writes(const std::string& target) {
  for (const Index device : devices_of(target)) {
    fabric_->devices[device].refuses_zero_length_writes = true;
  }
}

void Control::allow_zero_length_writes(const std::string& target) {
  for (const Index device : devices_of(target)) {
    fabric_->devices[device].refuses_zero_length_writes = false;
  }
}

void Control::stop(pid_t process) {
  const std::scoped_lock lock(fabric_);
  if (process <= 0 || ::kill(process, SIGSTOP) != 0) {
    throw std::runtime_error("cannot stop process " + std::to_string(process));
  }
  for (const auto& task :
       std::filesystem::directory_iterator("/proc/" + std::to_string(process) + "/task")) {
    while (!is_at_rest(process, std::stoi(task.path().filename()))) {
      ::sched_yield();
    }
  }
}

std::map<std::string, std::uint64_t> Control::counters(const std::string& target) {
  const std::vector<Index> devices = devices_of(target);
  const std::set<Index> chosen(devices.begin(), devices.end());
  std::map<std::string, std::uint64_t> totals{{"qps", 0}, {"pinned_bytes", 0}};
  Manager manager(fabric_);
  manager.reap();
  for (const Index index : devices) {
    const DeviceRecord& device = fabric_->devices[index];
    add_to(totals, device.counters);
    totals["receives"] += device.receives;
    totals["receive_doorbells"] += device.receive_doorbells;
    for (const SlowVerbRecord& verb : device.slow_verbs) {
      if (verb.calls != 0) {
        totals[std::string("slow.") + verb.label.data()] += verb.calls;
      }
    }
  }
  for (const QpRecord& qp : fabric_->qps.all()) {
    if (qp.qp_num != 0 && chosen.contains(qp.device)) {
      add_to(totals, qp.counters);
      ++totals["qps"];
    }
  }
  for (const ReceiveQueueRecord& queue : fabric_->receive_queues.all()) {
    if (queue.posted != 0 && chosen.contains(queue.device)) {
      totals["receives"] += queue.posted;
      totals["receive_doorbells"] += queue.doorbells;
    }
  }
  for (const ProcessRecord& process : fabric_->processes.all()) {
    if (process.host == fabric_->devices[devices.front()].host) {
      totals["pinned_bytes"] += process.pinned_bytes;
    }
  }
  return totals;
}

}  // namespace rpcrdma::standin
