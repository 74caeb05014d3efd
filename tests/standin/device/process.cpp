#include "standin/device/process.hpp"

#include <linux/futex.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <csignal>
#include <cstdio>
#include <future>
#include <thread>

#include "standin/device/queue_pair.hpp"
#include "standin/fabric/manager.hpp"
#include "support/lock_limit.hpp"

namespace rpcrdma::standin {
namespace {

/// How soon a process's death is noticed.
constexpr Nanoseconds kAgentTick = 20'000'000;

std::atomic<Process*> the_process = nullptr;

std::string variable(const std::string& name, const char* otherwise) {
  const char* value = std::getenv(("RPCRDMA_STANDIN_" + name).c_str());
  if (value == nullptr && otherwise == nullptr) {
    throw std::runtime_error("RPCRDMA_STANDIN_" + name + " is not set");
  }
  return value != nullptr ? value : otherwise;
}

CardProfile card_named(const std::string& name) {
  const auto* found = std::ranges::find(kCardFamilies, name, &CardProfile::name);
  if (found == kCardFamilies.end() && name != kFast.name) {
    throw std::runtime_error("there is no profile named " + name);
  }
  return found != kCardFamilies.end() ? *found : kFast;
}

}  // namespace

void give_up(const std::string& reason) {
  std::fprintf(stderr, "stand-in device: %s\n", reason.c_str());
  std::abort();
}

Settings Settings::from_environment() {
  Settings settings{.card = card_named(variable("PROFILE", "fast")),
                    .directory = variable("FABRIC", nullptr),
                    .addresses = variable("ADDRESSES", "192.0.2.1,2001:db8::1"),
                    .time_scale = std::stod(variable("TIME_SCALE", "1")),
                    .resend_interval = std::stoll(variable("CM_TIMEOUT_MS", "4295")) * 1'000'000,
                    .is_rdma_core_44 = variable("RDMA_CORE", "") == "44"};
  if (const std::string vendor = variable("VENDOR_ID", ""); !vendor.empty()) {
    settings.card.vendor_id = static_cast<std::uint32_t>(std::stoul(vendor, nullptr, 0));
  }
  return settings;
}

Process& Process::get() {
  if (Process* process = the_process.load(std::memory_order_acquire)) {
    return *process;
  }
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  try {
    if (the_process == nullptr) {
      // A child inherits no agent, so it joins afresh, and must leave its parent's objects alone.
      ::pthread_atfork(nullptr, nullptr, [] { the_process = nullptr; });
      the_process = new Process();
    }
  } catch (const std::exception& error) {
    give_up(error.what());
  }
  return *the_process;
}

Process::Process()
    : settings(Settings::from_environment()),
      fabric(settings.directory),
      devices(fabric.add_host(settings.addresses)) {
  for (const Index device : devices) {
    const std::scoped_lock lock(fabric);
    fabric->devices[device].link = settings.card.link;
    fabric->devices[device].refuses_key_zero = settings.card.refuses_key_zero;
  }
  ::prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);  // Under Yama, lets peers Read and Write.

  sigset_t all;
  sigset_t former;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &former);
  std::promise<void> enrolled;
  const std::future<void> ready = enrolled.get_future();
  std::thread([this, enrolled = std::move(enrolled)]() mutable {
    ::prctl(PR_SET_NAME, "standin");
    index = fabric.enrol(devices.front());
    enrolled.set_value();
    run_agent();
  }).detach();
  ::pthread_sigmask(SIG_SETMASK, &former, nullptr);
  ready.wait();
}

void Process::slow_verb(Index device, std::string_view verb, std::size_t commands) {
  std::array<char, 16> thread{};
  ::prctl(PR_GET_NAME, thread.data());
  decltype(SlowVerbRecord::label) label{};
  std::snprintf(label.data(), label.size(), "%s.%.*s", thread.data(), static_cast<int>(verb.size()),
                verb.data());
  const std::size_t hash = std::hash<std::string_view>()(label.data()) | 1U;
  auto& records = fabric->devices[device].slow_verbs;
  for (std::size_t probe = 0; probe < records.size(); ++probe) {
    SlowVerbRecord& slot = records[(hash / 2 + probe) % records.size()];
    if (std::size_t none = 0; slot.hash.compare_exchange_strong(none, hash)) {
      slot.label = label;
    }
    if (slot.hash == hash) {
      ++slot.calls;
      break;
    }
  }
  std::this_thread::sleep_for(std::chrono::duration<double, std::micro>(
      static_cast<double>(commands * settings.card.command_microseconds) * settings.time_scale));
}

bool Process::pin(std::size_t bytes) {
  const std::uint64_t total = record().pinned_bytes += bytes;
  if (total > lock_limit().value_or(total)) {
    unpin(bytes);
    return false;
  }
  return true;
}

void Process::add(QueuePair& qp) {
  const std::scoped_lock lock(qps_mutex_);
  qps_[qp.qp_num] = &qp;
}

void Process::remove(const QueuePair& qp) {
  const std::scoped_lock lock(qps_mutex_);
  qps_.erase(qp.qp_num);
}

void Process::retry_at(Nanoseconds time, std::uint32_t qp_num) {
  const std::scoped_lock lock(retries_mutex_);
  if (const auto added = retries_.emplace(time, qp_num); added == retries_.begin()) {
    fabric.poke(index);
  }
}

Nanoseconds Process::run_retries() {
  const Nanoseconds time = now();
  std::unique_lock lock(retries_mutex_);
  while (!retries_.empty() && retries_.begin()->first <= time) {
    const std::uint32_t qp_num = retries_.extract(retries_.begin()).mapped();
    lock.unlock();
    with_qp(qp_num, [](QueuePair& qp) { qp.retry(); });
    lock.lock();
  }
  return std::min(retries_.empty() ? INT64_MAX : retries_.begin()->first, time + kAgentTick);
}

void Process::run_agent() {
  while (true) {
    const std::uint32_t pokes = record().pokes;
    if (record().has_failed_qps.exchange(false)) {
      const std::scoped_lock lock(qps_mutex_);
      for (const auto& [qp_num, qp] : qps_) {
        qp->flush_if_failed();
      }
    }
    const Nanoseconds next = run_retries();
    const Nanoseconds time = now();
    if (const Nanoseconds due = record().next_resend; due != 0 && due <= time) {
      Manager(fabric).resend(index);
    }
    // One agent looks for all, and takes the lock only if someone has died.
    if (Nanoseconds due = fabric->next_reaping;
        due <= time && fabric->next_reaping.compare_exchange_strong(due, time + kAgentTick / 2) &&
        std::ranges::any_of(fabric->processes.all(), [this](const ProcessRecord& other) {
          return other.owner != 0 && !fabric.is_alive(fabric->processes.index_of(other));
        })) {
      Manager(fabric).reap();
    }
    const timespec pause{0, std::max<Nanoseconds>(next - time, 0)};
    ::syscall(SYS_futex, &record().pokes, FUTEX_WAIT, pokes, &pause);
  }
}

}  // namespace rpcrdma::standin
