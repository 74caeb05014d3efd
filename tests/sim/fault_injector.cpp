#include "fault_injector.hpp"

#include <array>
#include <cerrno>

namespace rpcrdma::sim {
namespace {

using namespace std::chrono_literals;
using fabric::Opcode;

/// As many as the send queue forgives one job.
constexpr int kIdleRefusalsForgiven = 4;

}  // namespace

Mischief::Mischief(Site& site, Duration span)
    : site_(site), remaining_(site.random().between(0, 8)) {
  for (std::uint32_t count = 0; count < remaining_; ++count) {
    site_.world().after(site_.random().up_to(span), [this] {
      strike();
      --remaining_;
    });
  }
}

void Mischief::lasting(const Host& host, const char* fault, Task mend) {
  ++remaining_;
  const std::string subject = host.machine.name + ": " + fault;
  site_.note(subject);
  Random& random = site_.random();
  site_.world().after(random.chance(50) ? random.up_to(12s) : random.any_scale(40s),
                      [this, subject, end = std::move(mend)] {
                        site_.note(subject + " is over");
                        end();
                        --remaining_;
                      });
}

void Mischief::strike() {
  Random& random = site_.random();
  Site::Caller& caller = site_.callers[random.between(0, site_.callers.size() - 1)];
  Host& host = random.chance(50) ? site_.server_host : caller.host;
  if (site_.has_several_paths && random.chance(35)) {
    strike_path(host);
    return;
  }
  switch (random.between(0, 9)) {
    case 0:
    case 1:
      restart_server();
      break;
    case 2:
      host.process.freeze();
      lasting(host, "SIGSTOP", [&host] { host.process.thaw(); });
      break;
    case 3:
      site_.note(caller.host.machine.name + ": reconnect()");
      ++remaining_;
      caller.host.process.post([this, &caller] {
        caller.core->reconnect();
        --remaining_;
      });
      break;
    case 4:
    case 5:
    case 6:
      strike_card(host);
      break;
    default:
      strike_network(host);
  }
}

void Mischief::strike_network(Host& host) {
  Machine& machine = host.machine;
  switch (site_.random().between(0, 5)) {
    case 0:
      site_.note(machine.name + ": connections severed");
      machine.sever_connections();
      break;
    case 1:
      machine.name_service =
          site_.random().pick(std::array{Machine::NameService::fails, Machine::NameService::hangs});
      lasting(host, "no name service",
              [&machine] { machine.name_service = Machine::NameService::answers; });
      [[fallthrough]];
    case 2:
    case 3:
      site_.note(machine.name + ": connections reset");
      machine.reset_connections();
      break;
    default:
      machine.unplugged = true;
      lasting(host, "cable cut", [&machine] { machine.unplugged = false; });
  }
}

void Mischief::strike_path(Host& host) {
  Machine& machine = host.machine;
  const std::uint32_t choice = site_.random().between(0, 3);
  if (choice < machine.cable_cut.size()) {
    machine.cable_cut[choice] = true;
    lasting(host, choice == 0 ? "first cable cut" : "second cable cut",
            [&machine, choice] { machine.cable_cut[choice] = false; });
  } else if (choice == 2) {
    machine.rdma_blocked = true;
    lasting(host, "RDMA blocked", [&machine] { machine.rdma_blocked = false; });
  } else if (const auto ends = machine.ends(); !ends.empty()) {
    site_.note(machine.name + ": one connection reset");
    site_.random().pick(ends)->fail({Reason::peer_reset, ECONNABORTED, "it was aborted"});
  }
}

void Mischief::strike_card(Host& host) {
  Random& random = site_.random();
  Card& card = host.card;
  switch (random.between(0, 6)) {
    case 0:
      host.machine.disturb_device(Reason::device_removed);
      lasting(host, "device removed", [&host] { host.machine.has_device = true; });
      break;
    case 1:
      site_.note(host.machine.name + ": address changed");
      host.machine.disturb_device(Reason::address_changed);
      break;
    case 2:
      // Windows are spared: their failure would rightly be the end of a method chosen by name.
      card.fail_completion = [countdown = random.between(1, 10)](const fabric::Work& work) mutable {
        const bool is_window = work.opcode == Opcode::bind || work.opcode == Opcode::invalidate;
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
      site_.calls_may_fail_alone = true;
      card.refuse_registration = [&random](std::size_t) { return random.chance(70) ? ENOMEM : 0; };
      lasting(host, "registrations refused", [&card] { card.refuse_registration = nullptr; });
      break;
    default:
      refuse_posts(host);
  }
}

void Mischief::refuse_posts(Host& host) {
  Random& random = site_.random();
  const auto mend = [&host] { host.card.refuse_post = nullptr; };
  if (random.chance(75)) {
    host.card.refuse_post = [&random, &idle = idle_refusals_[&host]](const fabric::Work&,
                                                                     std::size_t outstanding) {
      return random.chance(50) && (outstanding > 0 || idle++ < kIdleRefusalsForgiven) ? ENOMEM : 0;
    };
    lasting(host, "posts refused in passing", mend);
    return;
  }
  site_.calls_may_fail_alone = true;
  host.card.refuse_post = [verb = static_cast<Opcode>(random.between(0, 5))](
                              const fabric::Work& work, std::size_t) {
    return work.opcode == verb ? ENOMEM : 0;
  };
  lasting(host, "one verb refused", mend);
}

void Mischief::restart_server() {
  if (std::exchange(restarting_, true)) {
    return;
  }
  const auto go_down = [this](const char* how) {
    site_.kill_server();
    lasting(site_.server_host, how, [this] {
      site_.start_server();
      restarting_ = false;
    });
  };
  switch (site_.random().between(0, 2)) {
    case 0:
      ++remaining_;
      site_.server->stop(site_.random().up_to(2s), [this, go_down] {
        site_.world().after({}, [this, go_down] {
          go_down("SIGTERM");
          --remaining_;
        });
      });
      break;
    case 1:
      site_.server_host.machine.forget_connections();
      go_down("power cut");
      site_.lose_records();
      break;
    default:
      go_down("kill -9");
  }
}

}  // namespace rpcrdma::sim
