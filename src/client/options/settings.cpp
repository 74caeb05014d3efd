#include "client/options/settings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include <sys/mount.h>
#include "support/errors.hpp"
#include "support/printable.hpp"

namespace rpcrdma::mount {
namespace {

using OptionList = std::vector<std::string>;

std::string seconds_option(std::string_view name, Duration time) {
  constexpr Duration kSecond = std::chrono::seconds(1);
  std::string option = fmt::format("{}={}.{:09}", name, time / kSecond,
                                   std::chrono::nanoseconds(time % kSecond).count());
  option.erase(option.find_last_not_of('0') + 1);
  option.erase(option.find_last_not_of('.') + 1);
  return option;
}

void add_if(OptionList& option_list, bool wanted, std::string option) {
  if (wanted) {
    option_list.push_back(std::move(option));
  }
}

const char* locking_option(const ServerLocks& locks) {
  if (!locks.flock && !locks.posix) {
    return "nolock";
  }
  return !locks.flock ? "local_lock=flock" : !locks.posix ? "local_lock=posix" : "local_lock=none";
}

OptionList connection_options(const client::ConnectSettings& connect) {
  const ClientOptions& rpc = connect.rpc;
  OptionList option_list;
  if (connect.versions.size() == 1) {
    option_list.push_back(fmt::format("vers={}", to_string(connect.versions.front())));
  } else if (connect.versions.back() != client::NfsVersion::v3) {
    option_list.emplace_back("vers=4");
  }
  option_list.push_back(fmt::format("proto={}{}",
                                    connect.transport ? to_string(*connect.transport) : "auto",
                                    rpc.family == AddressFamily::ipv6 ? "6" : ""));
  add_if(option_list, connect.port || connect.transport,
         fmt::format("port={}", connect.port.value_or(
                                    default_port(connect.transport.value_or(Transport::rdma)))));
  add_if(option_list, connect.mount_port.has_value(),
         fmt::format("mountport={}", connect.mount_port.value_or(0)));
  option_list.push_back(fmt::format("rsize={}", connect.read_size));
  option_list.push_back(fmt::format("wsize={}", connect.write_size));
  add_if(option_list, connect.max_delegations != client::ConnectSettings().max_delegations,
         fmt::format("delegations={}", connect.max_delegations));
  const char* softness = connect.timeout_error == ETIMEDOUT ? "softerr" : "soft";
  option_list.emplace_back(rpc.max_retries ? softness : "hard");
  option_list.push_back(
      fmt::format("timeo={}", rpc.reply_timeout / std::chrono::milliseconds(100)));
  add_if(option_list, rpc.max_retries.has_value(),
         fmt::format("retrans={}", rpc.max_retries.value_or(0)));
  add_if(option_list, !rpc.reserved_port, "noresvport");

  const ClientOptions defaults;
  add_if(option_list, rpc.connections != defaults.connections,
         fmt::format("nconnect={}", rpc.connections));
  add_if(option_list, !rpc.hosts.empty(), fmt::format("remoteports={}", fmt::join(rpc.hosts, "~")));
  add_if(option_list, rpc.fallback_port.has_value(),
         rpc.fallback_port == default_port(Transport::tcp)
             ? "fallback=tcp"
             : fmt::format("fallback=tcp:{}", rpc.fallback_port.value_or(0)));
  add_if(option_list, rpc.memory_registration != defaults.memory_registration,
         fmt::format("memreg={}", to_string(rpc.memory_registration)));
  add_if(option_list, rpc.memory_budget != defaults.memory_budget,
         fmt::format("membudget={}", rpc.memory_budget));
  add_if(option_list, rpc.silence_timeout != defaults.silence_timeout,
         seconds_option("silence", rpc.silence_timeout));
  add_if(option_list, rpc.idle_timeout != defaults.idle_timeout,
         seconds_option("idle", rpc.idle_timeout));
  add_if(option_list, rpc.traffic_class.has_value(),
         fmt::format("tos={}", rpc.traffic_class.value_or(0)));
  add_if(option_list, !rpc.relaxed_ordering, "norelaxed_ordering");
  return option_list;
}

void add_cache_options(OptionList& option_list, const client::CacheSettings& cache) {
  const client::CacheSettings defaults;
  const auto add_time = [&option_list](std::string_view name, Duration time,
                                       Duration default_time) {
    add_if(option_list, time != default_time, seconds_option(name, time));
  };
  add_time("acregmin", cache.files.min, defaults.files.min);
  add_time("acregmax", cache.files.max, defaults.files.max);
  add_time("acdirmin", cache.directories.min, defaults.directories.min);
  add_time("acdirmax", cache.directories.max, defaults.directories.max);
  add_if(option_list, !cache.close_to_open, "nocto");
  add_if(option_list, cache.lookups == client::LookupCache::positive, "lookupcache=positive");
  add_if(option_list, cache.lookups == client::LookupCache::none, "lookupcache=none");
  add_if(option_list, !cache.list_with_attributes, "nordirplus");
  add_if(option_list, !cache.acls, "noacl");
  add_if(option_list, cache.max_inodes != defaults.max_inodes,
         fmt::format("inodes={}", cache.max_inodes));
}

}  // namespace

std::string format_settings(const Options& options) {
  OptionList option_list = connection_options(options.connect);
  add_cache_options(option_list, options.cache);
  option_list.emplace_back(locking_option(options.locks));
  add_if(option_list, options.wait_for_writes, "write=wait");
  add_if(option_list, options.copy_threads.has_value(),
         fmt::format("copy_threads={}", options.copy_threads.value_or(0)));
  const GenericFlags& flags = options.flags;
  add_if(option_list, flags.synchronous, "sync");
  add_if(option_list, flags.devices, "dev");
  add_if(option_list, flags.default_permissions == false, "nodefault_permissions");
  option_list.insert(option_list.end(), flags.labels.begin(), flags.labels.end());
  add_if(option_list, !options.log_file.empty(), fmt::format("logfile=\"{}\"", options.log_file));
  return fmt::format("{}", fmt::join(option_list, ","));
}

Result<void> check_settings_unchanged(std::string_view source, std::string_view settings,
                                      std::string_view option_list) {
  // Skip unknown options, since the mount's process may be of a later release than this program.
  const auto settings_with = [&](std::string_view added) {
    const auto options = parse_options(source, fmt::format("{},{}", settings, added), true);
    return options ? format_settings(*options) : options.error().message;
  };
  const std::string present = settings_with("");
  if (settings_with(option_list) == present) {
    return {};
  }
  const std::vector<std::string_view> list = split_options(option_list);
  const auto offending = std::find_if(list.rbegin(), list.rend(), [&](std::string_view option) {
    return settings_with(option) != present;
  });
  return invalid_argument(
      fmt::format("option '{}' cannot be changed in place; unmount, and mount again",
                  printable(offending != list.rend() ? *offending : option_list)));
}

unsigned long kernel_flags(const GenericFlags& flags, bool owner_is_root) {
  const auto when = [](bool wanted, unsigned long flag) { return wanted ? flag : 0; };
  return when(flags.read_only, MS_RDONLY) | when(!flags.suid || !owner_is_root, MS_NOSUID) |
         when(!flags.devices || !owner_is_root, MS_NODEV) | when(!flags.exec, MS_NOEXEC) |
         when(flags.synchronous, MS_SYNCHRONOUS) | (flags.access_times ? MS_RELATIME : MS_NOATIME);
}

}  // namespace rpcrdma::mount
