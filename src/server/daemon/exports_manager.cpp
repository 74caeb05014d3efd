#include "server/daemon/exports_manager.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "server/config/access_messages.hpp"
#include "server/config/loading.hpp"
#include "server/daemon/absent_mounts.hpp"
#include "support/errors.hpp"
#include "support/printable.hpp"

namespace rpcrdma::rpcrdmad {
namespace {

using control::ExportsQuery;
using control::Json;
using server::WorkerPool;

constexpr auto kRecheckPeriod = std::chrono::seconds(1);

/// One queue for each kind of query, and one for rechecks. Reloads run in order, so the last to be
/// requested reads the file last.
constexpr WorkerPool::Limits kExportsWorkers{
    .running_per_lane = 1, .running = 4, .threads = 4, .waiting_per_queue = 16};
constexpr std::uint64_t kRecheckQueue = 3;

Json describe_rule(const storage::ClientRule& rule, const std::string& options) {
  return {{"client", printable(rule.client)},
          {"options", printable(options)},
          {"origin", printable(rule.origin)}};
}

Json describe_exports(const std::vector<storage::ExportStatus>& exports) {
  Json list = Json::array();
  for (const auto& [entry, state, problem, errors] : exports) {
    Json described{{"path", printable(entry.path)}, {"state", to_string(state)}};
    if (!problem.empty()) {
      described["problem"] = printable(problem);
    }
    for (const storage::ClientRule& rule : entry.rules) {
      described["rules"].push_back(describe_rule(rule, entry.options_text(rule)));
    }
    list.push_back(std::move(described));
  }
  return {{"exports", std::move(list)}};
}

Json describe_answer(const Address& client, const storage::Explanation& explanation) {
  Json answer{{"address", printable(client.host())}, {"allowed", explanation.reason.empty()}};
  if (!explanation.export_path.empty()) {
    answer["export"] = printable(explanation.export_path);
  }
  if (explanation.rule) {
    answer["rule"] = describe_rule(*explanation.rule, explanation.options);
  }
  if (!explanation.reason.empty()) {
    answer["reason"] = explanation.reason;
    answer["problem"] = printable(explanation.why);
  }
  return answer;
}

/// Warns that the config file has changed, since a reload rereads only the exports. It blocks.
std::vector<std::string> config_warnings(const Settings& running) {
  const auto [settings, errors] = load_settings(running.command_line);
  std::vector<std::string> warnings;
  warnings.reserve(errors.size());
  for (const std::string& error : errors) {
    warnings.push_back(printable("a restart would fail: " + error));
  }
  if (errors.empty() && settings.from_config != running.from_config) {
    warnings.emplace_back("the config file has changed; restart the server to put it in force");
  }
  return warnings;
}

}  // namespace

storage::ParsedExports read_exports(const Settings& settings, Invocation invocation) {
  if (!settings.shared_directory) {
    return storage::load_exports(settings.exports_file, storage::system_name_service(),
                                 {absent_mounts(), invocation == Invocation::unattended});
  }
  auto shared = storage::export_to_loopback(*settings.shared_directory);
  if (!shared) {
    return {.errors = {printable(shared.error().message)}};
  }
  return {.table = {std::move(*shared)}};
}

ExportsManager::ExportsManager(EventLoop& loop, const Settings& settings,
                               server::FileService& service, Logger& log)
    : loop_(loop),
      settings_(settings),
      service_(service),
      store_(service.store()),
      log_(log),
      recheck_(loop),
      workers_(kExportsWorkers) {
  recheck_later();
}

void ExportsManager::recheck_later() {
  recheck_.start(kRecheckPeriod, [this] {
    if (store_.needs_rechecks()) {
      workers_.submit(kRecheckQueue, WorkerPool::OnStall::cancel,
                      [this](WorkerPool::Disposition disposition) {
                        if (disposition == WorkerPool::Disposition::run) {
                          recheck_now();
                        }
                      });
    }
    recheck_later();
  });
}

/// Delegations would keep a file system that has been taken away in use.
void ExportsManager::recheck_now() {
  const auto served = [this] {
    return std::ranges::count(store_.exports(), storage::ExportState::served,
                              &storage::ExportStatus::state);
  };
  const auto before = served();
  store_.recheck_exports();
  if (served() < before) {
    service_.exports_changed();
  }
}

void ExportsManager::reload() {
  answer({.action = ExportsQuery::Action::reload}, [](const Result<Json>&) {});
}

void ExportsManager::answer(const ExportsQuery& query, control::OnResult on_done) {
  auto job = [this, query, done = std::move(on_done)](WorkerPool::Disposition disposition) mutable {
    Result<Json> result = Error{ErrorCode::overloaded, EAGAIN, "it is busy or stopping; try again"};
    if (disposition == WorkerPool::Disposition::run) {
      result = query.action == ExportsQuery::Action::explain  ? explain(query)
               : query.action == ExportsQuery::Action::reload ? reload_now()
                                                              : describe_exports(store_.exports());
    }
    loop_.post([deliver = std::move(done), outcome = std::move(result)] { deliver(outcome); });
  };
  workers_.submit(static_cast<std::uint64_t>(query.action), WorkerPool::OnStall::wait,
                  std::move(job));
}

Json ExportsManager::reload_now() {
  storage::ParsedExports parsed = read_exports(settings_, Invocation::interactive);
  if (parsed.errors.empty()) {
    if (const auto reloaded = store_.reload(parsed.table); !reloaded) {
      parsed.errors.push_back(printable(reloaded.error().message));
    }
  }
  for (const std::string& error : parsed.errors) {
    log_.write({LogLevel::error, "exports_error", error});
  }
  if (parsed.errors.empty()) {
    service_.exports_changed();
    log_access_messages(settings_, parsed, log_);
    log_.write({LogLevel::info, "reloaded", "reloaded the exports"});
  } else {
    log_.write({LogLevel::error, "reload_failed",
                "the old exports stay in force; correct the errors, and reload again"});
  }
  for (std::string& warning : config_warnings(settings_)) {
    log_.write({LogLevel::warn, "config_changed", warning});
    parsed.warnings.push_back(std::move(warning));
  }
  return {{"reloaded", parsed.errors.empty()},
          {"errors", parsed.errors},
          {"warnings", parsed.warnings}};
}

Result<Json> ExportsManager::explain(const ExportsQuery& query) {
  const auto address = Address::parse(query.client, 0);
  const auto addresses =
      address ? std::vector{*address} : storage::system_name_service()->addresses_of(query.client);
  if (!addresses || addresses->empty()) {
    return invalid_argument(
        fmt::format("cannot resolve host '{}'; give its address", query.client));
  }
  Json answers = Json::array();
  for (const Address& client : *addresses) {
    answers.push_back(describe_answer(client, store_.explain(client, query.path)));
  }
  return Json{{"answers", std::move(answers)}};
}

}  // namespace rpcrdma::rpcrdmad
