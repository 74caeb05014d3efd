#include "settings.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cstdlib>

#include "support/errors.hpp"
#include "support/quantities.hpp"

namespace rpcrdma::rpcrdmad {
namespace {

constexpr const char* kExamples = R"(Examples:
  rpcrdmad ~/data                 share one folder with this machine only
  rpcrdmad                        serve /etc/rpcrdma/exports on rdma, softrdma and tcp
  rpcrdmad --exports FILE --check look for mistakes, and print who gets what
  rpcrdmad --exports FILE --listen rdma://192.0.2.1 --listen tcp://[::]:2049

An exports line:
  /srv/data 192.0.2.0/24(rw,sync) 2001:db8::/64(ro))";

constexpr std::uint64_t kMinMemoryBudget = std::uint64_t{8} << 20;

std::filesystem::path default_state_folder() {
  if (::geteuid() == 0) {
    return "/var/lib/rpcrdma";
  }
  for (const auto& [variable, below] :
       {std::pair("XDG_STATE_HOME", "rpcrdma"), std::pair("HOME", ".local/state/rpcrdma")}) {
    if (const char* value = std::getenv(variable); value != nullptr && value[0] == '/') {
      return std::filesystem::path(value) / below;
    }
  }
  return {};
}

/// CLI11 puts the flag's name in front.
[[noreturn]] void reject(const std::string& why) { throw CLI::ValidationError(why); }

template <typename Value>
Value accepted(Result<Value> parsed) {
  if (!parsed) {
    reject(parsed.error().message);
  }
  return *std::move(parsed);
}

/// `take` gets the value, which is never empty, and may reject it.
CLI::Option* add(CLI::App& app, const std::string& flag, const char* value_name, const char* help,
                 const std::function<void(const std::string&)>& take) {
  const auto checked = [take](const std::string& value) {
    if (value.empty()) {
      reject("the value is empty");
    }
    take(value);
  };
  return app.add_option(flag, CLI::callback_t(), help)->each(checked)->type_name(value_name);
}

Url parse_listener(const std::string& text) {
  Url url = accepted(Url::parse(text));
  if (!Address::parse(url.host, url.port)) {
    reject(
        fmt::format("'{}' is not a numeric address; give one, or 0.0.0.0 or [::] "
                    "for all",
                    url.host));
  }
  if (url.path.size() > 1) {
    reject(fmt::format("every listener serves every export; remove '{}'", url.path));
  }
  return url;
}

void add_serving_flags(CLI::App& app, Settings& settings) {
  auto* folder = add(app, "DIR", "", "Share this folder, read-write, with this machine only",
                     [&](auto& value) { settings.shared_folder = value; });
  add(app, "--exports", "FILE", "What to serve, as in exports(5) [/etc/rpcrdma/exports]",
      [&](auto& value) { settings.exports_file = value; })
      ->excludes(folder);
  add(app, "--listen", "URL", "rdma|softrdma|tcp://ADDRESS[:PORT]; may be repeated [all three]",
      [&](auto& value) { settings.listeners.push_back(parse_listener(value)); })
      ->take_all();
  add(app, "--state-dir", "DIR",
      "Keeps file handles valid across restarts [/var/lib/rpcrdma, or ~/.local/state/rpcrdma]",
      [&](auto& value) { settings.state_folder = value; });
  add(app, "--control", "SOCKET", "Where rpcrdmactl finds this server",
      [&](auto& value) { settings.control_socket = value; });
  app.add_flag("--check", settings.check_only, "Check the exports, print them, and exit");
  app.add_flag("--rdma-secure", settings.rdma_secure,
               "Enforce 'secure' on rdma too, which locks out the Linux client");
  app.add_flag("--manage-gids", settings.manage_gids,
               "Look each user's groups up here, so that more than 16 count");
}

void add_log_flags(CLI::App& app, control::LogSettings& log) {
  add(app, "--log-format", "FORMAT", "text, json or journal [text]",
      [&](auto& value) { log.format = accepted(control::parse_log_format(value)); });
  add(app, "--log-file", "FILE", "Append the log here [standard error]",
      [&](auto& value) { log.file = value; });
  add(app, "--log-level", "LEVEL", "debug, info, warn or error [info]",
      [&](auto& value) { log.level = accepted(control::parse_log_level(value)); });
}

void add_tuning_flags(CLI::App& app, ServerOptions& server) {
  add(app, "--tos", "N", "The IP traffic class, 0 to 255, which lossless RoCE needs",
      [&](auto& value) {
        const auto number = parse_count(value);
        if (!number || *number > 255) {
          reject(fmt::format("'{}' is not a number from 0 to 255", value));
        }
        server.traffic_class = static_cast<std::uint8_t>(*number);
      });
  add(app, "--silence-timeout", "SECONDS", "Drop a client whose path is silent this long [20]",
      [&](auto& value) {
        const auto time = parse_seconds(value);
        if (!time || time->count() == 0) {
          reject(fmt::format("'{}' is not a positive number of seconds", value));
        }
        server.silence_timeout = *time;
      });
  add(app, "--memory-budget", "SIZE", "The most memory to register for each RDMA transport [256M]",
      [&](auto& value) {
        const auto size = parse_size(value);
        if (!size || *size < kMinMemoryBudget) {
          reject(fmt::format("'{}' is not a size of 8M or more", value));
        }
        server.memory_budget = *size;
      });
}

}  // namespace

Result<Settings> parse_settings(int argc, const char* const* argv) {
  Settings settings{.state_folder = default_state_folder()};
  CLI::App app(
      "An NFS server for RDMA and TCP. It stays in the foreground until SIGTERM or Ctrl-C.",
      "rpcrdmad");
  app.footer(kExamples);
  app.set_version_flag("--version", "rpcrdmad " RPCRDMA_VERSION, "Print the version and exit");
  add_serving_flags(app, settings);
  add_log_flags(app, settings.log);
  add_tuning_flags(app, settings.server);
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    settings.print_only = app.help();
  } catch (const CLI::CallForVersion& version) {
    settings.print_only = fmt::format("{}\n", version.what());
  } catch (const CLI::ParseError& error) {
    return invalid_argument(fmt::format("{} (see rpcrdmad --help)", error.what()));
  }
  return settings;
}

}  // namespace rpcrdma::rpcrdmad
