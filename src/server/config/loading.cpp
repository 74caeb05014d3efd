#include "server/config/loading.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <iterator>
#include <map>

#include "server/config/config_file.hpp"
#include "server/config/keys.hpp"
#include "server/daemon/systemd_notifier.hpp"
#include "support/errors.hpp"
#include "support/printable.hpp"
#include "support/spelling.hpp"

namespace rpcrdma::rpcrdmad {
namespace {

constexpr const char* kSystemConfig = "/etc/rpcrdma/rpcrdmad.conf";

std::filesystem::path default_state_directory() {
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

bool assigns(const std::vector<Assignment>& assignments, std::string_view name) {
  return std::ranges::any_of(
      assignments, [&](const Assignment& assignment) { return assignment.key->name == name; });
}

/// A server that is given its own exports is not the system's server. It skips the system's config
/// file, so that it does not take that server's listeners.
std::optional<std::filesystem::path> config_to_read(const CommandLine& line) {
  if (line.config_file || line.shared_directory || assigns(line.assignments, "exports")) {
    return line.config_file;
  }
  const bool missing = ::access(kSystemConfig, F_OK) != 0 && errno == ENOENT;
  return missing ? std::nullopt : std::optional<std::filesystem::path>(kSystemConfig);
}

std::string unknown_key(const std::string& word) {
  std::vector<std::string_view> names;
  for (const Key& key : all_keys()) {
    names.push_back(key.name);
  }
  std::string plain = word;
  std::ranges::transform(plain, plain.begin(), [](unsigned char letter) {
    return letter == '_' ? '-' : static_cast<char>(std::tolower(letter));
  });
  // The kernel's server takes these in nfs.conf.
  if (plain == "rdma" || plain == "rdma-port" || plain == "tcp" || plain == "port" ||
      plain == "host") {
    return fmt::format("unknown key '{}'; give each listener as in 'listen = rdma://0.0.0.0:20049'",
                       word);
  }
  if (const auto meant = closest_match(plain, names)) {
    return fmt::format("unknown key '{}'; did you mean '{}'?", word, *meant);
  }
  return fmt::format("unknown key '{}'; the keys are {}", word, fmt::join(names, ", "));
}

Result<Assignment> to_assignment(const ConfigLine& line, const std::filesystem::path& file) {
  if (!line.mistake.empty()) {
    return invalid_argument(line.mistake);
  }
  const auto key = std::ranges::find(all_keys(), line.key, &Key::name);
  if (key == all_keys().end()) {
    return invalid_argument(unknown_key(line.key));
  }
  if (line.value.empty()) {
    return invalid_argument(line.key + " has no value; remove the line to get the default");
  }
  const bool is_path = key->kind == Key::Kind::path;
  if (is_path && line.value.starts_with('~')) {
    return invalid_argument(line.key + ": ~ is not expanded here; write the whole path");
  }
  Assignment assignment{&*key, is_path ? (file.parent_path() / line.value).string() : line.value};
  // Check the value now, even if a flag overrides this line.
  Settings scratch;
  if (const auto set = key->set(scratch, assignment.value); !set) {
    return invalid_argument(line.key + ": " + set.error().message);
  }
  return assignment;
}

std::vector<Assignment> read_assignments(const std::filesystem::path& file,
                                         std::vector<std::string>& errors) {
  const auto lines = read_config(file);
  if (!lines) {
    errors.push_back(lines.error().message);
    return {};
  }
  std::vector<Assignment> assignments;
  std::map<const Key*, std::size_t> first_lines;
  for (const ConfigLine& line : *lines) {
    const std::string origin = fmt::format("{}:{}", file.string(), line.number);
    auto assignment = to_assignment(line, file);
    if (!assignment) {
      errors.push_back(fmt::format("{}: {}", origin, assignment.error().message));
    } else if (const auto [first, is_new] = first_lines.emplace(assignment->key, line.number);
               !is_new && assignment->key->kind != Key::Kind::repeated) {
      errors.push_back(
          fmt::format("{}: {} is set on line {} too; keep one", origin, line.key, first->second));
    } else {
      assignments.push_back(std::move(*assignment));
    }
  }
  return assignments;
}

std::vector<Assignment> in_force(const Settings& settings) {
  std::vector<Assignment> assignments = settings.from_config;
  std::ranges::copy(settings.command_line.assignments, std::back_inserter(assignments));
  return assignments;
}

struct PortClaim {
  std::string setting;
  Address address;
  bool on_device = false;  ///< RDMA has ports of its own.

  bool takes_every_address() const {
    return std::ranges::all_of(address.octets(), [](std::uint8_t octet) { return octet == 0; });
  }

  bool overlaps(const PortClaim& other) const {
    return on_device == other.on_device && address.port() != 0 &&
           address.port() == other.address.port() && address.family() == other.address.family() &&
           (address == other.address || takes_every_address() || other.takes_every_address());
  }
};

void find_shared_ports(const Settings& settings, std::vector<std::string>& errors) {
  std::vector<PortClaim> claims;
  claims.reserve(settings.listeners.size() + 1);
  for (const Url& url : settings.listeners) {
    claims.push_back({"listen " + url.to_string(),
                      Address::parse(url.host, url.port).value_or(Address()),
                      url.transport == Transport::rdma});
  }
  if (settings.metrics) {
    claims.push_back({"metrics " + settings.metrics->to_string(), *settings.metrics});
  }
  for (auto claim = claims.begin(); claim != claims.end(); ++claim) {
    const auto earlier = std::find_if(
        claims.begin(), claim, [&](const PortClaim& other) { return claim->overlaps(other); });
    if (earlier != claim) {
      errors.push_back(fmt::format("{} needs the port of {}; remove one, or give it another port",
                                   claim->setting, earlier->setting));
    }
  }
}

}  // namespace

LoadedSettings load_settings(const CommandLine& line) {
  LoadedSettings loaded{{.command_line = line,
                         .config_file = config_to_read(line),
                         .shared_directory = line.shared_directory,
                         .state_directory = default_state_directory()}};
  Settings& settings = loaded.settings;
  if (settings.config_file) {
    settings.from_config = read_assignments(*settings.config_file, loaded.errors);
    std::erase_if(settings.from_config, [&](const Assignment& assignment) {
      return assigns(line.assignments, assignment.key->name) ||
             (line.shared_directory && assignment.key->name == "exports");
    });
  }
  const std::vector<Assignment> assignments = in_force(settings);
  for (const auto& [key, value] : assignments) {
    if (const auto set = key->set(settings, value); !set) {
      loaded.errors.push_back(
          fmt::format("--{}: {} (see rpcrdmad --help)", key->name, set.error().message));
    }
  }
  if (!assigns(assignments, "log-format") && settings.log.file.empty() && errors_go_to_journal()) {
    settings.log.format = control::LogFormat::journal;
  }
  if (settings.log.format == control::LogFormat::journal && !settings.log.file.empty()) {
    loaded.errors.emplace_back("log-format journal takes no log-file; remove one of them");
  }
  find_shared_ports(settings, loaded.errors);
  return loaded;
}

std::string to_config_text(const Settings& settings) {
  std::string text;
  if (settings.shared_directory) {
    text = fmt::format("# sharing {}\n", printable(settings.shared_directory->string()));
  }
  for (const auto& [key, value] : in_force(settings)) {
    text += fmt::format("{} = {}\n", key->name, printable(value));
  }
  return text;
}

}  // namespace rpcrdma::rpcrdmad
