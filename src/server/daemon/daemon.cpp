#include "server/daemon/daemon.hpp"

#include <fmt/format.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "admin/control/control_socket.hpp"
#include "admin/log/log_history.hpp"
#include "admin/metrics/metrics_endpoint.hpp"
#include "admin/probe/program.hpp"
#include "admin/process/heap_sweeper.hpp"
#include "admin/process/signals.hpp"
#include "server/config/access_messages.hpp"
#include "server/config/loading.hpp"
#include "server/config/sizing.hpp"
#include "server/daemon/descriptor_store.hpp"
#include "server/daemon/exports_manager.hpp"
#include "server/daemon/handover.hpp"
#include "server/daemon/status_line.hpp"
#include "server/daemon/systemd_notifier.hpp"
#include "server/service/file_service.hpp"
#include "server/service/rpcbind.hpp"
#include "support/descriptor_shares.hpp"
#include "support/errors.hpp"

namespace rpcrdma::rpcrdmad {
namespace {

using namespace std::chrono_literals;

constexpr Duration kCallsStopTimeout = 5s;
constexpr Duration kWorkersStopTimeout = 2s;

/// `rdma` comes first: on siw it needs the TCP port that `softrdma` would take.
std::vector<Url> default_listeners(bool loopback_only) {
  std::vector<Url> urls;
  for (const Transport transport : {Transport::rdma, Transport::softrdma, Transport::tcp}) {
    if (!loopback_only || transport != Transport::rdma) {
      urls.push_back({transport, loopback_only ? "127.0.0.1" : "0.0.0.0"});
      urls.push_back({transport, loopback_only ? "::1" : "::"});
    }
  }
  return urls;
}

bool machine_has_device() {
  std::error_code error;
  return !std::filesystem::is_empty("/sys/class/infiniband", error) && !error;
}

/// Whether the server may start without this default listener. A port that is in use most likely
/// means another NFS server, and serving on the remaining ports would split the clients between the
/// two. The exception is siw, where our own `rdma` listener holds the port of `softrdma`.
bool can_do_without(const Url& url, const Error& error, const Settings& settings) {
  return settings.listeners.empty() &&
         (error.number != EADDRINUSE || settings.shared_directory ||
          (url.transport == Transport::softrdma && machine_has_device()));
}

/// Tells status which waiting listeners are not a fault: the default `rdma` listeners of a machine
/// that has had no RDMA device. They listen on every address, and such a listener survives the loss
/// of its devices, so one that is still waiting has never worked.
class OptionalListeners {
 public:
  explicit OptionalListeners(const Settings& settings)
      : expect_rdma_(!settings.listeners.empty() || machine_has_device()) {}

  bool operator()(const Url& url) {
    expect_rdma_ = expect_rdma_ || machine_has_device();
    return url.transport == Transport::rdma && !expect_rdma_;
  }

 private:
  bool expect_rdma_;
};

/// Returns the listeners, with their real ports, and with those that wait for a device.
Result<std::vector<ListenerStatus>> listen(Server& server, const Settings& settings, Logger& log) {
  const bool chosen = !settings.listeners.empty();
  std::vector<ListenerStatus> listeners;
  std::vector<std::pair<Url, Error>> failures;
  for (const Url& url :
       chosen ? settings.listeners : default_listeners(settings.shared_directory.has_value())) {
    auto status = server.listen(url);
    if (status) {
      listeners.push_back(std::move(*status));
    } else if (!can_do_without(url, status.error(), settings)) {
      return status.error();
    } else {
      failures.emplace_back(url, status.error());
    }
  }
  if (!failures.empty() && std::ranges::none_of(listeners, &ListenerStatus::listening)) {
    return failures.front().second;
  }
  for (const auto& [url, error] : failures) {
    log.write({LogLevel::warn,
               "listener_skipped",
               fmt::format("serving without {} port {}: {}", to_string(url.transport), url.port,
                           error.message),
               {{"url", url.to_string()}, {"errno", -error.number}}});
  }
  return listeners;
}

LogRecord ready_record(const std::vector<ListenerStatus>& listeners) {
  std::vector<std::string> urls;
  for (const ListenerStatus& listener : listeners) {
    if (listener.listening) {
      urls.push_back(listener.url.to_string());
    }
  }
  return {LogLevel::info, "ready",
          urls.empty() ? "ready, and waiting for a device or address to listen on"
                       : fmt::format("ready on {}", fmt::join(urls, " "))};
}

/// The diagnostic probe answers only hosts that may mount an export, since those could fetch as
/// many bytes with READ.
bool has_export_for(const storage::FileStore& store, const Address& peer) {
  return std::ranges::any_of(store.exports(), [&](const storage::ExportStatus& status) {
    return store.select_mount_queue({.peer = peer, .any_port = true}, status.entry.path).queue_id !=
           0;
  });
}

/// Whether SIGHUP is ignored, as under nohup. A watched signal is delivered even then.
bool ignores_hang_ups() {
  struct sigaction action{};
  return ::sigaction(SIGHUP, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

/// The objects that outlive the RPC server.
struct DaemonContext {
  EventLoop& loop;
  const Settings& settings;
  server::FileService& service;
  ExportsManager& exports_manager;
  server::DescriptorStore& descriptors;
  std::shared_ptr<Logger> log;
  std::shared_ptr<control::LogHistory> history;
};

std::vector<control::ExportTrouble> troubled_exports(const storage::FileStore& store) {
  std::vector<control::ExportTrouble> troubled;
  for (const auto& [entry, state, problem, errors] : store.exports()) {
    const bool is_served = state == storage::ExportState::served;
    if (!is_served || errors != storage::ErrorCounts()) {
      troubled.push_back({entry.path, is_served, errors.no_space, errors.quota, errors.io});
    }
  }
  return troubled;
}

control::DaemonControls controls_of(const Server& server, const DaemonContext& context) {
  return {.status = [&] { return context.service.amended(server.status()); },
          .is_optional = OptionalListeners(context.settings),
          .troubled_exports = [&] { return troubled_exports(context.service.store()); },
          .exports =
              [&](const control::ExportsQuery& query, control::OnResult on_done) {
                context.exports_manager.answer(query, std::move(on_done));
              },
          .history = context.history,
          .settings = to_config_text(context.settings),
          .state_report = [&] { return context.service.report(); }};
}

/// Returns null if metrics are off.
Result<std::unique_ptr<control::MetricsEndpoint>> serve_metrics(const Server& server,
                                                                const DaemonContext& context) {
  if (!context.settings.metrics) {
    return std::unique_ptr<control::MetricsEndpoint>();
  }
  return control::open_daemon_metrics(context.loop, *context.settings.metrics,
                                      controls_of(server, context));
}

/// Connections get a quarter of the descriptors at most, so that many clients cannot use up the
/// descriptors that files need. A connection on a card takes none.
ServerOptions options_of(const DaemonContext& context) {
  ServerOptions options = sized_for_machine(context.settings, Machine::here());
  options.logger = context.log;
  const std::vector<Url>& listeners = context.settings.listeners;
  const bool has_sockets = listeners.empty() || std::ranges::any_of(listeners, [](const Url& url) {
                             return url.transport != Transport::rdma;
                           });
  if (const DescriptorShares shares = descriptor_shares();
      has_sockets && shares.connections < options.max_connections) {
    const std::size_t wanted = std::exchange(options.max_connections, shares.connections);
    context.log->write(
        {LogLevel::info,
         "connections_limited",
         fmt::format("taking {} connections and not {}, since only {} files may be open; for more, "
                     "raise `ulimit -Hn`, or LimitNOFILE= in the unit",
                     options.max_connections, wanted, shares.all),
         {{"connections", static_cast<std::int64_t>(options.max_connections)}}});
  }
  return options;
}

Result<void> run_server(const DaemonContext& context) {
  const Settings& settings = context.settings;
  server::FileService& service = context.service;
  EventLoop& loop = context.loop;
  Logger& log = *context.log;
  Server server(loop, options_of(context));
  server.serve(probe::make_program(
      [&service](const Address& peer) { return has_export_for(service.store(), peer); }));

  std::optional<server::RpcbindRegistration> registration;
  std::optional<SystemdNotifier> notifier;
  bool stopping = false;
  const auto signals =
      control::SignalWatch::create(loop, {SIGTERM, SIGINT, SIGHUP}, [&](int signal) {
        // A shared directory has no file to read again, and must not outlive its terminal.
        if (signal == SIGHUP && !settings.shared_directory) {
          context.exports_manager.reload();
        } else if (signal == SIGHUP && ignores_hang_ups()) {
          return;
        } else if (!std::exchange(stopping, true)) {
          log.write({LogLevel::info, "stopping", "stopping; running calls may finish"});
          notifier->stopping();
          server.stop(kCallsStopTimeout, [&] { loop.stop(); });
        }
      });
  if (!signals) {
    return signals.error();
  }
  const auto control_socket =
      control::open_daemon_socket(loop, settings.control_socket, controls_of(server, context));
  if (!control_socket && !settings.control_socket.empty()) {
    return control_socket.error();
  }
  const auto metrics = serve_metrics(server, context);
  if (!metrics) {
    return metrics.error();
  }
  const auto listeners = listen(server, settings, log);
  if (!listeners) {
    return listeners.error();
  }
  if (!control_socket) {
    log.write({LogLevel::warn, "control_unavailable",
               "rpcrdmactl cannot reach this server: " + control_socket.error().message});
  }
  // After the listeners, so that clients wait in their backlogs and do not back off.
  restore_clients(service, context.descriptors, settings.state_directory, log);
  persist_drc(server, settings.state_directory, context.log);
  server::CallbackPermit calling_back = service.serve_on(server);
  std::vector<Url> urls;
  for (const ListenerStatus& listener : *listeners) {
    service.add_listener(listener.url);
    urls.push_back(listener.url);
  }
  registration.emplace(urls, log);
  log.write(ready_record(*listeners));
  notifier.emplace(loop, [&] { return status_line(server.status(), service.store().exports()); });
  const control::HeapSweeper sweeper(loop);
  loop.run();
  // Otherwise an NFSv4 callback could run the idle loop while its timers are being destroyed.
  calling_back.reset();
  return {};
}

void prepare_process() {
  // Both signals must become errors from write(2), and not end the server.
  (void)std::signal(SIGPIPE, SIG_IGN);
  (void)std::signal(SIGXFSZ, SIG_IGN);
  if (rlimit files{}; ::getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &files);
  }
}

/// A thread that is stuck in a file system cannot be joined, so then the process just ends. Nothing
/// is lost: no client was told that its call had finished, and NFSv4 clients will reclaim.
void drain_or_exit(server::FileService& service, ExportsManager& exports_manager, Logger& log) {
  const auto drain = [&] {
    const TimePoint deadline = std::chrono::steady_clock::now() + kWorkersStopTimeout;
    const bool calls_ended = service.drain(kWorkersStopTimeout);
    return exports_manager.drain(deadline - std::chrono::steady_clock::now()) && calls_ended;
  };
  if (drain()) {
    return;
  }
  log.write({LogLevel::warn, "stop_forced",
             "a file operation or lookup is stuck; leaving without it, and its client will send it "
             "again"});
  if (!drain()) {
    std::_Exit(EXIT_SUCCESS);
  }
}

}  // namespace

void defer_reload_signal() {
  sigset_t hang_up;
  ::sigemptyset(&hang_up);
  ::sigaddset(&hang_up, SIGHUP);
  ::pthread_sigmask(SIG_BLOCK, &hang_up, nullptr);
}

Result<void> serve(const Settings& settings, const storage::ParsedExports& exports) {
  if (settings.state_directory.empty()) {
    return invalid_argument("HOME is not set, so there is no state directory; give --state-dir");
  }
  prepare_process();
  const auto output = control::open_log(settings.log);
  if (!output) {
    return output.error();
  }
  const auto history = std::make_shared<control::LogHistory>();
  const std::shared_ptr<Logger> log = control::tee(*output, history);
  const auto loop = EventLoop::create();
  if (!loop) {
    return loop.error();
  }
  auto store =
      storage::FileStore::open(exports.table, {.state_directory = settings.state_directory,
                                               .logger = log,
                                               .manage_gids = settings.manage_gids,
                                               .awaits_file_systems = !settings.shared_directory});
  if (!store) {
    return store.error();
  }
  log_access_messages(settings, exports, *log);
  const auto descriptors = std::make_shared<SystemdDescriptorStore>();
  server::FileService service(std::move(*store),
                              {.logger = log,
                               .rdma_secure = settings.rdma_secure,
                               .own_user_only = settings.shared_directory.has_value(),
                               .lease_time = settings.lease_time,
                               .descriptor_store = is_supervised() ? descriptors : nullptr});
  ExportsManager exports_manager(**loop, settings, service, *log);
  if (auto ran =
          run_server({**loop, settings, service, exports_manager, *descriptors, log, history});
      !ran) {
    return ran;
  }
  drain_or_exit(service, exports_manager, *log);
  save_clients(service, settings.state_directory, *log);
  log->write({LogLevel::info, "stopped", "stopped"});
  return {};
}

}  // namespace rpcrdma::rpcrdmad
