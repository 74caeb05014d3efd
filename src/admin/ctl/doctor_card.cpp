#include "admin/ctl/doctor_card.hpp"

#include <fmt/core.h>

#include <vector>

#include "admin/card/card_checks.hpp"
#include "admin/card/child_process.hpp"
#include "admin/control/json_access.hpp"
#include "admin/ctl/client_command.hpp"
#include "admin/ctl/doctor_report.hpp"
#include "admin/ctl/inspect/versions.hpp"
#include "admin/doctor/host_checks.hpp"

namespace rpcrdma::ctl {
namespace {

using control::Json;
using control::text_at;
using diagnosis::HostRoute;
using diagnosis::LineSink;

// A child sends one JSON object a line: a finding, which has `check`; the start of a check, which
// has `started`; or a card to test, which has `address`.

void send_finding(const LineSink& send, std::string_view check, const diagnosis::Finding& finding) {
  send(describe_finding(check, finding).dump());
}

Json describe_card(const diagnosis::Port& port, const Address& address) {
  const diagnosis::Card& card = port.card;
  Json json{{"device", printable(port.device)},
            {"port", port.number},
            {"address", printable(address.host())},
            {"summary", printable(diagnosis::summarize(port))},
            {"vendor", diagnosis::vendor_name(card.vendor_id)},
            {"vendor_id", card.vendor_id},
            {"part_id", card.part_id},
            {"firmware", printable(card.firmware)},
            {"driver", printable(card.driver)},
            {"link_layer", to_string(port.link)},
            {"gigabits_per_second", port.gigabits},
            {"mtu", port.mtu}};
  if (card.numa_node) {
    json["numa_node"] = *card.numa_node;
  }
  return json;
}

/// Sends each card that is fit for a test, and a finding for each that is not.
void survey_cards(const CardChoice& choice, const LineSink& send) {
  const diagnosis::RdmaFacts facts = diagnosis::gather_rdma_facts();
  std::vector<HostRoute> routes;
  if (!choice.server) {
    routes = diagnosis::find_card_addresses(choice.local);
  } else {
    const auto route = diagnosis::find_route(*choice.server);
    const diagnosis::Finding routed = diagnosis::check_route(route, Transport::rdma, facts);
    if (routed.failed() && !facts.ports.empty()) {
      return send_finding(send, "route", routed);
    }
    routes.assign(routed.failed() ? 0 : 1, route ? *route : HostRoute());
  }
  if (routes.empty()) {
    return send_finding(send, "device", diagnosis::explain_no_card(facts, choice.local));
  }
  send_finding(send, "memlock", diagnosis::check_locked_memory(facts));
  for (const HostRoute& route : routes) {
    const std::vector<diagnosis::Port> ports = diagnosis::ports_in_question(facts, route);
    if (const diagnosis::Finding usable = diagnosis::check_port(ports); usable.failed()) {
      send_finding(send, "port", usable);
    } else {
      send(describe_card(ports.front(), route.source).dump());
    }
  }
}

void test_card(const diagnosis::CardTest& test, const LineSink& send) {
  const ExitCode exit = run_interruptible([&](diagnosis::LoopRunner& runner) {
    diagnosis::run_card_checks(
        runner, test, [&](std::string_view check) { send(Json{{"started", check}}.dump()); },
        [&](std::string_view check, const diagnosis::Finding& finding) {
          send_finding(send, check, finding);
        });
    return ExitCode::ok;
  });
  if (exit != ExitCode::ok) {
    send_finding(send, "connect",
                 diagnosis::failure("local_error", "cannot start the test", "see the error above"));
  }
}

class CardReporter {
 public:
  CardReporter(diagnosis::SyncClientOptions options, bool as_json)
      : options_(std::move(options)), report_({{"versions", versions()}}, as_json) {}

  ExitCode run(const CardChoice& choice) {
    const Json machine = versions();
    report_.heading(fmt::format("rpcrdmactl {} on {}, Linux {}", text_at(machine, "rpcrdmactl"),
                                text_at(machine, "system"), text_at(machine, "kernel")));
    const std::vector<Json> cards =
        supervise([&](const LineSink& send) { survey_cards(choice, send); });
    for (const Json& card : cards) {
      test(card, {Transport::rdma, text_at(card, "address"), 0}, true);
      if (choice.server) {
        test(card, *choice.server, false);
      }
    }
    return report_.finish("The first fault is at");
  }

 private:
  void test(Json card, const Url& url, bool loopback) {
    const diagnosis::CardTest plan{
        .url = url,
        .loopback = loopback,
        .windows_are_unsafe = card["vendor_id"] == diagnosis::kSoftRoceVendor,
        .client = options_};
    report_.heading("");
    report_.heading(text_at(card, "summary"));
    report_.heading(loopback ? fmt::format("On loopback at {}: both ends share this machine and "
                                           "card, and no figure is the network's",
                                           url.host)
                             : "Against " + url.to_string());
    card["loopback"] = loopback;
    if (!loopback) {
      card["url"] = printable(url.to_string());
    }
    report_.begin_card(std::move(card));
    supervise([&](const LineSink& send) { test_card(plan, send); });
  }

  /// Reports a child's findings, or its end, and returns the cards that it sent.
  std::vector<Json> supervise(const Function<void(const LineSink&)>& work) {
    // A check that fails may wait for a few answers in turn, and idling takes up to 6 s.
    const Duration timeout = 4 * options_.timeout + 3 * diagnosis::kIdleTime;
    std::vector<Json> cards;
    std::string running = "device";
    const Result<void> ended = diagnosis::run_in_child(work, timeout, [&](std::string_view line) {
      Json message = Json::parse(line);
      if (message.contains("started")) {
        running = text_at(message, "started");
      } else if (message.contains("check")) {
        report_.add(std::move(message));
      } else {
        cards.push_back(std::move(message));
      }
    });
    if (!ended) {
      const Error& error = ended.error();
      report_.add(describe_finding(
          running,
          diagnosis::failure(error.code == ErrorCode::timed_out ? "test_hung" : "test_died",
                             "the test's process " + error.message,
                             "see dmesg, and send us this report", error.number)));
    }
    return cards;
  }

  diagnosis::SyncClientOptions options_;
  DoctorReport report_;
};

}  // namespace

ExitCode report_on_cards(const CardChoice& choice, const diagnosis::SyncClientOptions& options,
                         bool as_json) {
  return CardReporter(options, as_json).run(choice);
}

}  // namespace rpcrdma::ctl
