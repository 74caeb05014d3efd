#include "fault_injector.hpp"

#include <array>
#include <cerrno>

namespace rpcrdma::sim {
namespace {

using namespace std::chrono_literals;
using fabric::Opcode;

/// As many refusals on an idle queue as SendQueue retries for one WR chain.
constexpr int kIdleRefusalsRetried = 4;

}  // namespace

FaultInjector::FaultInjector(Scenario& scenario, Duration span)
    : scenario_(scenario), remaining_(scenario.random().between(0, 8)) {
  for (std::uint32_t count = 0; count < remaining_; ++count) {
    scenario_.world().after(scenario_.random().up_to(span), [this] {
      inject();
      --remaining_;
    });
  }
}

void FaultInjector::lasting(const Host& host, const char* fault, Task repair) {
  ++remaining_;
  const std::string subject = host.machine.name + ": " + fault;
  scenario_.note(subject);
  Random& random = scenario_.random();
  scenario_.world().after(random.chance(50) ? random.up_to(12s) : random.any_scale(40s),
                          [this, subject, end = std::move(repair)] {
                            scenario_.note(subject + " is over");
                            end();
                            --remaining_;
                          });
}

void FaultInjector::inject() {
  Random& random = scenario_.random();
  Scenario::ClientNode& caller = scenario_.callers[random.between(0, scenario_.callers.size() - 1)];
  Host& host = random.chance(50) ? scenario_.server_host : caller.host;
  if (scenario_.has_several_paths && random.chance(35)) {
    inject_path_fault(host);
    return;
  }
  switch (random.between(0, 9)) {
    case 0:
    case 1:
      restart_server();
      break;
    case 2:
      freeze(host);
      break;
    case 3:
      scenario_.note(caller.host.machine.name + ": reconnect()");
      ++remaining_;
      caller.host.process.post([this, &caller] {
        caller.core->reconnect();
        --remaining_;
      });
      break;
    case 4:
    case 5:
    case 6:
      inject_card_fault(host);
      break;
    default:
      inject_network_fault(host);
  }
}

/// The whole process, or only some of a server's loops, as when they lose their processors.
void FaultInjector::freeze(Host& host) {
  Random& random = scenario_.random();
  const bool is_whole = host.loops.size() == 1 || random.chance(30);
  for (Process* loop : host.loops) {
    if (is_whole || random.chance(50)) {
      loop->freeze();
    }
  }
  lasting(host, is_whole ? "SIGSTOP" : "some loops stall", [&host] { host.thaw(); });
}

void FaultInjector::inject_network_fault(Host& host) {
  Machine& machine = host.machine;
  switch (scenario_.random().between(0, 5)) {
    case 0:
      scenario_.note(machine.name + ": connections severed");
      machine.sever_connections();
      break;
    case 1:
      machine.name_service = scenario_.random().pick(
          std::array{Machine::NameService::fails, Machine::NameService::hangs});
      lasting(host, "no name service",
              [&machine] { machine.name_service = Machine::NameService::answers; });
      [[fallthrough]];
    case 2:
    case 3:
      scenario_.note(machine.name + ": connections reset");
      machine.reset_connections();
      break;
    default:
      machine.unplugged = true;
      lasting(host, "cable cut", [&machine] { machine.unplugged = false; });
  }
}

void FaultInjector::inject_path_fault(Host& host) {
  Machine& machine = host.machine;
  const std::uint32_t choice = scenario_.random().between(0, 3);
  if (choice < machine.cable_cut.size()) {
    machine.cable_cut[choice] = true;
    lasting(host, choice == 0 ? "first cable cut" : "second cable cut",
            [&machine, choice] { machine.cable_cut[choice] = false; });
  } else if (choice == 2) {
    machine.rdma_blocked = true;
    lasting(host, "RDMA blocked", [&machine] { machine.rdma_blocked = false; });
  } else if (const auto ends = machine.ends(); !ends.empty()) {
    scenario_.note(machine.name + ": one connection reset");
    scenario_.random().pick(ends)->fail({Reason::peer_reset, ECONNABORTED, "it was aborted"});
  }
}

void FaultInjector::inject_card_fault(Host& host) {
  Random& random = scenario_.random();
  Card& card = host.card;
  switch (random.between(0, 6)) {
    case 0:
      host.machine.disturb_device(Reason::device_removed);
      lasting(host, "device removed", [&host] { host.machine.has_device = true; });
      break;
    case 1:
      scenario_.note(host.machine.name + ": address changed");
      host.machine.disturb_device(Reason::address_changed);
      break;
    case 2:
      // Binds and invalidates are spared: their failure would rightly disable a registration mode
      // that was chosen by name.
      card.fail_completion = [countdown =
                                  random.between(1, 10)](const fabric::WorkRequest& wr) mutable {
        const bool is_window = wr.opcode == Opcode::bind_mw || wr.opcode == Opcode::local_inv;
        if (is_window || countdown == 0) {
          return false;
        }
        return --countdown == 0;
      };
      lasting(host, "a failed completion", [&card] { card.fail_completion = nullptr; });
      break;
    case 3:
      card.swallow_connect = [] { return true; };
      host.machine.reset_connections();
      lasting(host, "connects swallowed", [&card] { card.swallow_connect = nullptr; });
      break;
    case 4:
      scenario_.calls_may_fail_alone = true;
      card.refuse_registration = [&random](std::size_t) { return random.chance(70) ? ENOMEM : 0; };
      lasting(host, "registrations refused", [&card] { card.refuse_registration = nullptr; });
      break;
    default:
      refuse_posts(host);
  }
}

void FaultInjector::refuse_posts(Host& host) {
  Random& random = scenario_.random();
  const auto repair = [&host] { host.card.refuse_post = nullptr; };
  if (random.chance(75)) {
    host.card.refuse_post = [&random, &idle = idle_refusals_[&host]](const fabric::WorkRequest&,
                                                                     std::size_t outstanding) {
      return random.chance(50) && (outstanding > 0 || idle++ < kIdleRefusalsRetried) ? ENOMEM : 0;
    };
    lasting(host, "posts refused in passing", repair);
    return;
  }
  scenario_.calls_may_fail_alone = true;
  host.card.refuse_post = [verb = static_cast<Opcode>(random.between(0, 5))](
                              const fabric::WorkRequest& wr, std::size_t) {
    return wr.opcode == verb ? ENOMEM : 0;
  };
  lasting(host, "one verb refused", repair);
}

void FaultInjector::restart_server() {
  if (std::exchange(restarting_, true)) {
    return;
  }
  const auto go_down = [this](const char* how) {
    scenario_.kill_server();
    lasting(scenario_.server_host, how, [this] {
      scenario_.start_server();
      restarting_ = false;
    });
  };
  switch (scenario_.random().between(0, 2)) {
    case 0:
      ++remaining_;
      scenario_.server->stop(scenario_.random().up_to(2s), [this, go_down] {
        scenario_.world().after({}, [this, go_down] {
          go_down("SIGTERM");
          --remaining_;
        });
      });
      break;
    case 1:
      scenario_.server_host.machine.forget_connections();
      go_down("power cut");
      scenario_.lose_records();
      break;
    default:
      go_down("kill -9");
  }
}

}  // namespace rpcrdma::sim
