#include "client/options/option_table.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <vector>

#include "client/options/source.hpp"
#include "support/errors.hpp"
#include "support/printable.hpp"
#include "support/quantities.hpp"
#include "support/spelling.hpp"

namespace rpcrdma::mount {
namespace {

using Draft = OptionsDraft;
using Text = std::string_view;
using client::NfsVersion;

struct OptionRule {
  Text name;

  /// Describes a valid value, to complete "use ...". Empty for an option that takes no value.
  Text expects;

  /// Returns whether the value was good.
  bool (*apply)(Draft& draft, Text value);
};

struct UnsupportedOption {
  Text name;
  Text reason;
};

template <typename Number>
bool set_number(Number& target, Text text, std::uint64_t least, std::uint64_t most) {
  const std::optional<std::uint64_t> number = parse_count(text);
  if (!number || *number < least || *number > most) {
    return false;
  }
  target = static_cast<Number>(*number);
  return true;
}

/// As in nfs(5), port 0 leaves the choice to the client.
bool set_port(std::optional<std::uint16_t>& target, Text text) {
  std::uint16_t port = 0;
  const bool good = set_number(port, text, 0, 65535);
  target = port == 0 ? std::nullopt : std::optional(port);
  return good;
}

/// Rounded as nfs(5) says.
bool set_transfer_size(std::size_t& target, Text text) {
  const std::optional<std::uint64_t> size = parse_size(text);
  if (size) {
    target = *size < 1024 ? 4096 : std::min(*size / 1024 * 1024, client::kMaxTransferSize);
  }
  return size.has_value();
}

bool set_seconds(Duration& target, Text text) {
  const auto duration = parse_seconds(text);
  target = duration.value_or(target);
  return duration.has_value();
}

bool set_positive_seconds(Duration& target, Text text) {
  return set_seconds(target, text) && target > Duration::zero();
}

bool set_protocol(Draft& draft, Text name) {
  const bool ipv6 = name == "rdma6" || name == "tcp6";
  draft.connect.rpc.family = ipv6 ? AddressFamily::ipv6 : AddressFamily::any;
  draft.connect.transport = parse_transport(ipv6 ? name.substr(0, name.size() - 1) : name);
  return draft.connect.transport || name == "auto";
}

bool set_remote_hosts(Draft& draft, Text list) {
  std::vector<std::string>& hosts = draft.connect.rpc.hosts = parse_hosts(list);
  if (hosts.size() > Client::kMaxConnections) {
    draft.notices.push_back(
        fmt::format("remoteports: using the first {}, the most that this client connects to",
                    Client::kMaxConnections));
    hosts.resize(Client::kMaxConnections);
  }
  return !hosts.empty();
}

bool note_fatal_errors(Draft& draft, Text errors) {
  const bool wants_some = errors == "ENETDOWN:ENETUNREACH" || errors == "ENETUNREACH:ENETDOWN";
  if (wants_some) {
    draft.notices.emplace_back(
        "fatal_neterrors: calls wait for the network all the same; use soft to bound that");
  }
  return wants_some || errors == "none" || errors == "default";
}

bool set_fallback(Draft& draft, Text value) {
  std::optional<std::uint16_t>& port = draft.connect.rpc.fallback_port;
  port = value == "none" ? std::nullopt : std::optional(default_port(Transport::tcp));
  return value == "none" || value == "tcp" ||
         (value.starts_with("tcp:") && set_number(*port, value.substr(4), 1, 65535));
}

bool set_timeout(Draft& draft, Text text) {
  std::int64_t tenths = 0;
  const bool good = set_number(tenths, text, 1, 6000);
  draft.connect.rpc.reply_timeout = std::chrono::milliseconds(100 * tenths);
  return good;
}

bool set_soft(Draft& draft, bool soft, int timeout_error) {
  draft.soft = soft;
  draft.connect.timeout_error = timeout_error;
  return true;
}

bool set_cache_times(Draft& draft, Text text) {
  Duration time{};
  const bool good = set_seconds(time, text);
  draft.cache.files = draft.cache.directories = {time, time};
  return good;
}

bool is_one_of(Text value, std::initializer_list<Text> choices) {
  return std::ranges::count(choices, value) > 0;
}

bool set_lookup_cache(Draft& draft, Text name) {
  using client::LookupCache;
  draft.cache.lookups = name == "all"    ? LookupCache::all
                        : name == "none" ? LookupCache::none
                                         : LookupCache::positive;
  return is_one_of(name, {"all", "none", "pos", "positive"});
}

bool set_listing(Draft& draft, Text name) {
  draft.cache.list_with_attributes = name == "force";
  return is_one_of(name, {"force", "none"});
}

bool set_write_policy(Draft& draft, Text name) {
  draft.wait_for_writes = name == "wait";
  return is_one_of(name, {"lazy", "eager", "wait"});
}

bool set_local_lock(Draft& draft, Text kinds) {
  draft.local_lock = kinds;
  return is_one_of(kinds, {"all", "flock", "posix", "none"});
}

bool set_minor_version(Draft& draft, Text number) {
  draft.minor_version = number == "1" ? NfsVersion::v4_1 : NfsVersion::v4_2;
  return is_one_of(number, {"1", "2"});
}

/// A bare 4 leaves the minor version to `minorversion=`, before or after it in the list.
bool set_version(Draft& draft, Text number) {
  draft.major_version = number == "3" ? 3 : 4;
  if (number == "3") {
    draft.minor_version.reset();
  }
  return is_one_of(number, {"3", "4"}) ||
         (number.starts_with("4.") && set_minor_version(draft, number.substr(2)));
}

bool set_mount_version(Draft& draft, Text number) {
  draft.names_mount_service = true;
  return number == "3";
}

bool set_mount_protocol(Draft& draft, Text name) {
  draft.names_mount_service = true;
  draft.mount_over_udp = name.starts_with("udp");
  return is_one_of(name, {"tcp", "tcp6", "udp", "udp6"});
}

bool set_retry_limit(Draft& draft, Text text) {
  std::int64_t minutes = 0;
  const bool good = set_number(minutes, text, 0, 1'000'000);
  draft.retry.limit = std::chrono::minutes(minutes);
  return good;
}

/// The label goes to the kernel in quotes, so it must not be able to close them.
bool add_label(Draft& draft, Text name, Text label) {
  std::erase_if(draft.flags.labels,
                [name](Text earlier) { return earlier.substr(0, earlier.find('=')) == name; });
  draft.flags.labels.push_back(fmt::format("{}=\"{}\"", name, label));
  return !label.empty() && label.find('"') == Text::npos;
}

/// format_settings() puts the path in quotes, where a quote in the path would expose a comma as a
/// separator.
bool set_log_file(Draft& draft, Text path) {
  draft.log_file = path;
  return !path.empty() && (path.find('"') == Text::npos || path.find(',') == Text::npos);
}

bool set_registration(Draft& draft, Text name) {
  const auto method = parse_memory_registration(name);
  draft.connect.rpc.memory_registration = method.value_or(MemoryRegistration::automatic);
  return method.has_value();
}

bool set_memory_budget(Draft& draft, Text text) {
  draft.connect.rpc.memory_budget = parse_size(text).value_or(0);
  return draft.connect.rpc.memory_budget >= 2 * client::kMaxTransferSize;
}

bool set(bool& target, bool value) {
  target = value;
  return true;
}

template <bool GenericFlags::* Flag, bool Value>
bool set_flag(Draft& draft, Text /*value*/) {
  return set(draft.flags.*Flag, Value);
}

/// An ordinary user's mount is never suid or dev, but `user` and `users` also imply noexec.
bool set_user_mount(Draft& draft, Text /*value*/) {
  draft.flags.suid = draft.flags.devices = draft.flags.exec = false;
  return true;
}

bool set_owner_mount(Draft& draft, Text /*value*/) {
  draft.flags.suid = draft.flags.devices = false;
  return true;
}

/// Of a list of flavors, the client may use any.
bool allows_auth_sys(Draft& /*draft*/, Text flavors) {
  return fmt::format(":{}:", flavors).find(":sys:") != std::string::npos;
}

bool ignore(Draft& /*draft*/, Text /*value*/) { return true; }

constexpr Text kPort = "a number from 0 to 65535";
constexpr Text kBytes = "a size in bytes, such as 1048576";
constexpr Text kSeconds = "a number of seconds";
constexpr Text kPositiveSeconds = "a number of seconds above 0";
constexpr Text kLabel = "an SELinux label";
constexpr Text kVersions = "3, 4, 4.1 or 4.2; this client has no version 2 or 4.0";

constexpr auto kRules = std::to_array<OptionRule>({
    {"proto", "auto, rdma, softrdma, tcp, rdma6 or tcp6", set_protocol},
    {"rdma", "", [](Draft& d, Text) { return set_protocol(d, "rdma"); }},
    {"rdma6", "", [](Draft& d, Text) { return set_protocol(d, "rdma6"); }},
    {"tcp", "", [](Draft& d, Text) { return set_protocol(d, "tcp"); }},
    {"tcp6", "", [](Draft& d, Text) { return set_protocol(d, "tcp6"); }},
    {"port", kPort, [](Draft& d, Text v) { return set_port(d.connect.port, v); }},
    {"mountport", kPort, [](Draft& d, Text v) { return set_port(d.connect.mount_port, v); }},
    {"mountproto", "tcp", set_mount_protocol},
    {"nconnect", "a number from 1 to 256",
     [](Draft& d, Text v) { return set_number(d.connections, v, 1, 256); }},
    {"remoteports", "names, addresses or ranges such as 192.0.2.1-192.0.2.8, with ~ between them",
     set_remote_hosts},
    {"max_connect", "a number from 1 to 256",
     [](Draft&, Text v) {
       unsigned ignored = 0;
       return set_number(ignored, v, 1, 256);
     }},
    {"fatal_neterrors", "none, default or ENETDOWN:ENETUNREACH", note_fatal_errors},
    {"fallback", "tcp, tcp:PORT or none", set_fallback},
    {"vers", kVersions, set_version},
    {"nfsvers", kVersions, set_version},
    {"minorversion", "1 or 2; this client has no version 4.0", set_minor_version},
    {"v3", "", [](Draft& d, Text) { return set_version(d, "3"); }},
    {"v4", "", [](Draft& d, Text) { return set_version(d, "4"); }},
    {"v4.1", "", [](Draft& d, Text) { return set_version(d, "4.1"); }},
    {"v4.2", "", [](Draft& d, Text) { return set_version(d, "4.2"); }},
    {"mountvers", "3, the only version of MOUNT that this client speaks", set_mount_version},
    {"sec", "sys, since this client has no Kerberos or other flavor", allows_auth_sys},
    {"xprtsec", "none, since this client has no TLS", [](Draft&, Text v) { return v == "none"; }},
    {"rsize", kBytes, [](Draft& d, Text v) { return set_transfer_size(d.connect.read_size, v); }},
    {"wsize", kBytes, [](Draft& d, Text v) { return set_transfer_size(d.connect.write_size, v); }},
    {"hard", "", [](Draft& d, Text) { return set_soft(d, false, EIO); }},
    {"soft", "", [](Draft& d, Text) { return set_soft(d, true, EIO); }},
    {"softerr", "", [](Draft& d, Text) { return set_soft(d, true, ETIMEDOUT); }},
    {"timeo", "tenths of a second, from 1 to 6000", set_timeout},
    {"retrans", "a number from 0 to 1000",
     [](Draft& d, Text v) { return set_number(d.retries, v, 0, 1000); }},
    {"resvport", "", [](Draft& d, Text) { return set(d.connect.rpc.reserved_port, true); }},
    {"noresvport", "", [](Draft& d, Text) { return set(d.connect.rpc.reserved_port, false); }},
    {"bg", "", [](Draft& d, Text) { return set(d.retry.background, true); }},
    {"fg", "", [](Draft& d, Text) { return set(d.retry.background, false); }},
    {"retry", "a number of minutes", set_retry_limit},
    {"_netdev", "", [](Draft& d, Text) { return set(d.retry.at_boot, true); }},
    {"lock", "", [](Draft& d, Text) { return set(d.lock.emplace(), true); }},
    {"nolock", "", [](Draft& d, Text) { return set(d.lock.emplace(), false); }},
    {"local_lock", "all, flock, posix or none", set_local_lock},

    {"acregmin", kSeconds, [](Draft& d, Text v) { return set_seconds(d.cache.files.min, v); }},
    {"acregmax", kSeconds, [](Draft& d, Text v) { return set_seconds(d.cache.files.max, v); }},
    {"acdirmin", kSeconds,
     [](Draft& d, Text v) { return set_seconds(d.cache.directories.min, v); }},
    {"acdirmax", kSeconds,
     [](Draft& d, Text v) { return set_seconds(d.cache.directories.max, v); }},
    {"actimeo", kSeconds, set_cache_times},
    {"ac", "", [](Draft& d, Text) { return set(d.attribute_cache, true); }},
    {"noac", "", [](Draft& d, Text) { return set(d.attribute_cache, false); }},
    {"lookupcache", "all, positive or none", set_lookup_cache},
    {"rdirplus", "", [](Draft& d, Text) { return set(d.cache.list_with_attributes, true); }},
    {"rdirplus", "force or none", set_listing},
    {"nordirplus", "", [](Draft& d, Text) { return set(d.cache.list_with_attributes, false); }},
    {"acl", "", [](Draft& d, Text) { return set(d.cache.acls, true); }},
    {"noacl", "", [](Draft& d, Text) { return set(d.cache.acls, false); }},
    {"fsc", "a tag", ignore},
    {"write", "lazy, eager or wait", set_write_policy},
    {"cto", "", [](Draft& d, Text) { return set(d.cache.close_to_open, true); }},
    {"nocto", "", [](Draft& d, Text) { return set(d.cache.close_to_open, false); }},

    {"memreg", "auto, windows, pool or register", set_registration},
    {"membudget", "a size of 2M or more, such as 64M", set_memory_budget},
    {"inodes", "a number from 1024 to 1000000000",
     [](Draft& d, Text v) { return set_number(d.cache.max_inodes, v, 1024, 1'000'000'000); }},
    {"delegations", "a number from 0 to 1000000000",
     [](Draft& d, Text v) { return set_number(d.connect.max_delegations, v, 0, 1'000'000'000); }},
    {"copy_threads", "a number from 0 to 64",
     [](Draft& d, Text v) { return set_number(d.copy_threads.emplace(), v, 0, 64); }},
    {"silence", kPositiveSeconds,
     [](Draft& d, Text v) { return set_positive_seconds(d.connect.rpc.silence_timeout, v); }},
    {"idle", kPositiveSeconds,
     [](Draft& d, Text v) { return set_positive_seconds(d.connect.rpc.idle_timeout, v); }},
    {"tos", "a number from 0 to 255",
     [](Draft& d, Text v) { return set_number(d.connect.rpc.traffic_class.emplace(), v, 0, 255); }},
    {"relaxed_ordering", "",
     [](Draft& d, Text) { return set(d.connect.rpc.relaxed_ordering, true); }},
    {"norelaxed_ordering", "",
     [](Draft& d, Text) { return set(d.connect.rpc.relaxed_ordering, false); }},
    {"logfile", "a path", set_log_file},
    {"foreground", "", [](Draft& d, Text) { return set(d.foreground, true); }},

    {"ro", "", set_flag<&GenericFlags::read_only, true>},
    {"rw", "", set_flag<&GenericFlags::read_only, false>},
    {"suid", "", set_flag<&GenericFlags::suid, true>},
    {"nosuid", "", set_flag<&GenericFlags::suid, false>},
    {"dev", "", set_flag<&GenericFlags::devices, true>},
    {"allow_devices", "", set_flag<&GenericFlags::devices, true>},  // mount(8) drops `dev`.
    {"nodev", "", set_flag<&GenericFlags::devices, false>},
    {"exec", "", set_flag<&GenericFlags::exec, true>},
    {"noexec", "", set_flag<&GenericFlags::exec, false>},
    {"sync", "", set_flag<&GenericFlags::synchronous, true>},
    {"async", "", set_flag<&GenericFlags::synchronous, false>},
    {"atime", "", set_flag<&GenericFlags::access_times, true>},
    {"noatime", "", set_flag<&GenericFlags::access_times, false>},
    {"user", "", set_user_mount},
    {"users", "", set_user_mount},
    {"owner", "", set_owner_mount},
    {"group", "", set_owner_mount},
    {"user", "a name", ignore},
    {"remount", "", [](Draft& d, Text) { return set(d.remount, true); }},
    {"allow_other", "", set_flag<&GenericFlags::allow_other, true>},
    {"default_permissions", "",
     [](Draft& d, Text) { return set(d.flags.default_permissions.emplace(), true); }},
    {"nodefault_permissions", "",
     [](Draft& d, Text) { return set(d.flags.default_permissions.emplace(), false); }},
    {"context", kLabel, [](Draft& d, Text v) { return add_label(d, "context", v); }},
    {"fscontext", kLabel, [](Draft& d, Text v) { return add_label(d, "fscontext", v); }},
    {"defcontext", kLabel, [](Draft& d, Text v) { return add_label(d, "defcontext", v); }},
    {"rootcontext", kLabel, [](Draft& d, Text v) { return add_label(d, "rootcontext", v); }},
});

/// Options that are meant for mount(8) or systemd, that only tune, or that ask for what happens
/// anyway.
constexpr auto kIgnored = std::to_array<Text>(
    {// For mount(8) and systemd.
     "defaults", "auto", "noauto", "nouser", "nofail", "sloppy",
     // For any file system.
     "dirsync", "diratime", "nodiratime", "relatime", "norelatime", "strictatime", "nostrictatime",
     "lazytime", "nolazytime", "iversion", "noiversion", "nomand", "silent", "loud", "seclabel",
     // For Linux's client.
     "intr", "nointr", "sharecache", "nosharecache", "fsc", "nofsc", "softreval", "nosoftreval",
     "trunkdiscovery", "notrunkdiscovery", "migration", "nomigration", "alignwrite",
     "noalignwrite"});

/// Keys that a mount table shows for a running mount. A new mount works their values out itself.
constexpr auto kInformational =
    std::to_array<Text>({"addr", "clientaddr", "mountaddr", "namlen", "user_id", "group_id",
                         "max_read", "helper", "uhelper", "comment"});

constexpr Text kNoSuchVersion = "this client has no such version; use vers=3, 4.1 or 4.2";

/// Options that are known but not supported. Even `sloppy` must not skip them.
constexpr auto kUnsupported = std::to_array<UnsupportedOption>({
    {"udp", "UDP is not supported; use proto=rdma or proto=tcp"},
    {"v2", kNoSuchVersion},
    {"v4.0", kNoSuchVersion},
    {"mounthost", "MOUNT is asked of the NFS server itself; leave it out"},
    {"nosymfollow", "it cannot be set here; use `mount -o remount,bind,nosymfollow` afterwards"},
});

Text unquoted(Text value) {
  const bool quoted = value.size() >= 2 && value.front() == '"' && value.back() == '"';
  return quoted ? value.substr(1, value.size() - 2) : value;
}

std::string advice_on_unknown(Text name) {
  std::vector<Text> known(kIgnored.begin(), kIgnored.end());
  std::ranges::transform(kRules, std::inserter(known, known.begin()), &OptionRule::name);
  const std::optional<Text> meant = closest_match(name, known);
  return meant ? fmt::format("did you mean '{}'?", *meant)
               : "see 'mount.rpcrdma --help' for the list";
}

}  // namespace

Result<void> apply_option(OptionsDraft& draft, std::string_view option, bool sloppy) {
  const auto bad = [option](Text problem) {
    return invalid_argument(fmt::format("option '{}': {}", printable(option), problem));
  };
  const Text name = option.substr(0, option.find('='));
  const bool has_value = name.size() < option.size();
  if (std::ranges::count(option, '"') % 2 != 0) {
    return bad("its quote is never closed");
  }
  if (option.empty() || option.starts_with("x-") || option.starts_with("X-") ||
      std::ranges::count(kIgnored, option) > 0 ||
      (has_value && std::ranges::count(kInformational, name) > 0)) {
    return {};
  }
  if (const auto* unsupported = std::ranges::find(kUnsupported, name, &UnsupportedOption::name);
      unsupported != kUnsupported.end()) {
    return bad(unsupported->reason);
  }
  const auto* rule = std::ranges::find_if(kRules, [&](const OptionRule& candidate) {
    return candidate.name == name && candidate.expects.empty() != has_value;
  });
  if (rule != kRules.end()) {
    if (rule->apply(draft, has_value ? unquoted(option.substr(name.size() + 1)) : Text())) {
      return {};
    }
    return bad(fmt::format("use {}", rule->expects));
  }
  if (rule = std::ranges::find(kRules, name, &OptionRule::name); rule != kRules.end()) {
    return bad(has_value ? "it takes no value" : fmt::format("add = and {}", rule->expects));
  }
  if (sloppy) {
    return {};
  }
  return bad(fmt::format("unknown or not supported; {}", advice_on_unknown(name)));
}

}  // namespace rpcrdma::mount
