#include "mount/options.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <vector>

#include "support/errors.hpp"
#include "support/printable.hpp"
#include "support/quantities.hpp"

namespace rpcrdma::mount {
namespace {

using Text = std::string_view;

/// Options, and the words whose effect depends on others.
struct Draft : Options {
  bool soft = false;
  std::uint32_t retries = 2;
};

struct Rule {
  Text name;

  /// What its value must be, to finish "use ...". Empty for a word that takes none.
  Text expects;

  /// Returns whether the value was good.
  bool (*apply)(Draft& draft, Text value);
};

struct Refusal {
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

bool set_timeout(Draft& draft, Text text) {
  std::int64_t tenths = 0;
  const bool good = set_number(tenths, text, 1, 6000);
  draft.connect.rpc.reply_timeout = std::chrono::milliseconds(100 * tenths);
  return good;
}

bool set_softness(Draft& draft, bool soft, int timeout_error) {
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

bool set_no_attribute_cache(Draft& draft, Text /*value*/) {
  draft.flags.synchronous = true;
  return set_cache_times(draft, "0");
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

/// An ordinary user's mount is never suid or dev, but these words also imply noexec.
bool set_user_mount(Draft& draft, Text /*value*/) {
  draft.flags.suid = draft.flags.devices = draft.flags.exec = false;
  return true;
}

bool is_three(Draft& /*draft*/, Text value) { return value == "3"; }
bool ignore(Draft& /*draft*/, Text /*value*/) { return true; }

constexpr Text kPort = "a number from 0 to 65535";
constexpr Text kBytes = "a size in bytes, such as 1048576";
constexpr Text kSeconds = "a number of seconds";
constexpr Text kPositiveSeconds = "a number of seconds above 0";
constexpr Text kThree = "3, the only version that this client speaks";

constexpr auto kRules = std::to_array<Rule>({
    {"proto", "auto, rdma, softrdma, tcp, rdma6 or tcp6", set_protocol},
    {"rdma", "", [](Draft& d, Text) { return set_protocol(d, "rdma"); }},
    {"rdma6", "", [](Draft& d, Text) { return set_protocol(d, "rdma6"); }},
    {"tcp", "", [](Draft& d, Text) { return set_protocol(d, "tcp"); }},
    {"tcp6", "", [](Draft& d, Text) { return set_protocol(d, "tcp6"); }},
    {"port", kPort, [](Draft& d, Text v) { return set_port(d.connect.port, v); }},
    {"mountport", kPort, [](Draft& d, Text v) { return set_port(d.connect.mount_port, v); }},
    {"mountproto", "tcp", [](Draft&, Text v) { return v == "tcp" || v == "tcp6"; }},
    {"vers", kThree, is_three},
    {"nfsvers", kThree, is_three},
    {"mountvers", kThree, is_three},
    {"sec", "sys, the only flavor that this client has", [](Draft&, Text v) { return v == "sys"; }},
    {"rsize", kBytes, [](Draft& d, Text v) { return set_transfer_size(d.connect.read_size, v); }},
    {"wsize", kBytes, [](Draft& d, Text v) { return set_transfer_size(d.connect.write_size, v); }},
    {"hard", "", [](Draft& d, Text) { return set_softness(d, false, EIO); }},
    {"soft", "", [](Draft& d, Text) { return set_softness(d, true, EIO); }},
    {"softerr", "", [](Draft& d, Text) { return set_softness(d, true, ETIMEDOUT); }},
    {"timeo", "tenths of a second, from 1 to 6000", set_timeout},
    {"retrans", "a number from 0 to 1000",
     [](Draft& d, Text v) { return set_number(d.retries, v, 0, 1000); }},
    {"resvport", "", [](Draft& d, Text) { return set(d.connect.rpc.reserved_port, true); }},
    {"noresvport", "", [](Draft& d, Text) { return set(d.connect.rpc.reserved_port, false); }},

    {"acregmin", kSeconds, [](Draft& d, Text v) { return set_seconds(d.cache.files.least, v); }},
    {"acregmax", kSeconds, [](Draft& d, Text v) { return set_seconds(d.cache.files.most, v); }},
    {"acdirmin", kSeconds,
     [](Draft& d, Text v) { return set_seconds(d.cache.directories.least, v); }},
    {"acdirmax", kSeconds,
     [](Draft& d, Text v) { return set_seconds(d.cache.directories.most, v); }},
    {"actimeo", kSeconds, set_cache_times},
    {"noac", "", set_no_attribute_cache},
    {"cto", "", [](Draft& d, Text) { return set(d.cache.close_to_open, true); }},
    {"nocto", "", [](Draft& d, Text) { return set(d.cache.close_to_open, false); }},

    {"memreg", "auto, windows, pool or register", set_registration},
    {"membudget", "a size of 2M or more, such as 64M", set_memory_budget},
    {"silence", kPositiveSeconds,
     [](Draft& d, Text v) { return set_positive_seconds(d.connect.rpc.silence_timeout, v); }},
    {"idle", kPositiveSeconds,
     [](Draft& d, Text v) { return set_positive_seconds(d.connect.rpc.idle_timeout, v); }},
    {"tos", "a number from 0 to 255",
     [](Draft& d, Text v) { return set_number(d.connect.rpc.traffic_class.emplace(), v, 0, 255); }},
    {"logfile", "a path", [](Draft& d, Text v) { return !(d.log_file = v).empty(); }},
    {"foreground", "", [](Draft& d, Text) { return set(d.foreground, true); }},

    {"ro", "", set_flag<&GenericFlags::read_only, true>},
    {"rw", "", set_flag<&GenericFlags::read_only, false>},
    {"suid", "", set_flag<&GenericFlags::suid, true>},
    {"nosuid", "", set_flag<&GenericFlags::suid, false>},
    {"dev", "", set_flag<&GenericFlags::devices, true>},
    {"nodev", "", set_flag<&GenericFlags::devices, false>},
    {"exec", "", set_flag<&GenericFlags::exec, true>},
    {"noexec", "", set_flag<&GenericFlags::exec, false>},
    {"sync", "", set_flag<&GenericFlags::synchronous, true>},
    {"async", "", set_flag<&GenericFlags::synchronous, false>},
    {"atime", "", set_flag<&GenericFlags::access_times, true>},
    {"noatime", "", set_flag<&GenericFlags::access_times, false>},
    {"user", "", set_user_mount},
    {"users", "", set_user_mount},
    {"user", "a name", ignore},
    {"comment", "any text", ignore},
});

/// Words that are meant for mount(8) or systemd, or that ask for what happens anyway.
constexpr auto kHarmless = std::to_array<Text>(
    {"defaults", "auto",       "noauto",   "nouser",     "_netdev",     "nofail",
     "sloppy",   "fg",         "nolock",   "intr",       "nointr",      "dirsync",
     "diratime", "nodiratime", "relatime", "norelatime", "strictatime", "nostrictatime",
     "lazytime", "nolazytime"});

/// Known to nfs(5) and not honoured, so that even `sloppy` must not skip them.
constexpr auto kRefusals = std::to_array<Refusal>({
    {"udp", "UDP is not supported; use proto=rdma or proto=tcp"},
    {"lock", "locks exclude only the users of this mount; use nolock, or leave it out"},
    {"remount", "a mount cannot be changed in place; unmount it and mount it again"},
    {"xprtsec", "TLS is not supported; leave it out if the network is trusted"},
});

/// A comma inside double quotes belongs to the value.
std::vector<Text> split(Text words) {
  std::vector<Text> found;
  std::size_t start = 0;
  bool quoted = false;
  for (std::size_t at = 0; at <= words.size(); ++at) {
    if (at == words.size() || (words[at] == ',' && !quoted)) {
      found.push_back(words.substr(start, at - start));
      start = at + 1;
    } else if (words[at] == '"') {
      quoted = !quoted;
    }
  }
  return found;
}

Text unquoted(Text value) {
  const bool quoted = value.size() >= 2 && value.front() == '"' && value.back() == '"';
  return quoted ? value.substr(1, value.size() - 2) : value;
}

Result<void> apply_word(Draft& draft, Text word, bool sloppy) {
  const auto bad = [word](Text problem) {
    return invalid_argument(fmt::format("option '{}': {}", printable(word), problem));
  };
  const Text name = word.substr(0, word.find('='));
  const bool has_value = name.size() < word.size();
  if (word.empty() || word.starts_with("x-") || word.starts_with("X-") ||
      std::ranges::count(kHarmless, word) > 0) {
    return {};
  }
  if (const auto* refusal = std::ranges::find(kRefusals, name, &Refusal::name);
      refusal != kRefusals.end()) {
    return bad(refusal->reason);
  }
  const auto* rule = std::ranges::find_if(kRules, [&](const Rule& candidate) {
    return candidate.name == name && candidate.expects.empty() != has_value;
  });
  if (rule != kRules.end()) {
    if (rule->apply(draft, has_value ? unquoted(word.substr(name.size() + 1)) : Text())) {
      return {};
    }
    return bad(fmt::format("use {}", rule->expects));
  }
  if (rule = std::ranges::find(kRules, name, &Rule::name); rule != kRules.end()) {
    return bad(has_value ? "it takes no value" : fmt::format("add = and {}", rule->expects));
  }
  if (sloppy) {
    return {};
  }
  return bad("unknown or not supported; see 'mount.rpcrdma --help' for the list");
}

Result<void> parse_source(Text source, client::ConnectSettings& connect) {
  const auto bad = [source](Text problem) {
    return invalid_argument(fmt::format("bad source '{}': {}", printable(source), problem));
  };
  const std::size_t separator = source.find(":/");
  Text host = source.substr(0, separator);
  if (separator == Text::npos || host.empty()) {
    return bad("write it as HOST:/EXPORT");
  }
  if (parse_transport(host) && source.substr(separator).starts_with("://")) {
    return bad("write it as HOST:/EXPORT, and choose the transport with -o proto=");
  }
  if (host.size() > 2 && host.front() == '[' && host.back() == ']') {
    host = host.substr(1, host.size() - 2);
  } else if (std::ranges::count(host, ':') == 1) {
    return bad("write it as HOST:/EXPORT, and give a port with -o port=");
  } else if (host.find_first_of(":[]") != Text::npos) {
    return bad("put an IPv6 address in brackets, as in [2001:db8::1]:/export");
  }
  connect.host = host;
  connect.path = source.substr(separator + 1);
  return {};
}

}  // namespace

Result<Options> parse_options(std::string_view source, std::string_view words, bool sloppy) {
  Draft draft;
  draft.connect.rpc.reserved_port = true;
  if (const Result<void> parsed = parse_source(source, draft.connect); !parsed) {
    return parsed.error();
  }
  const std::vector<Text> list = split(words);
  sloppy = sloppy || std::ranges::count(list, "sloppy") > 0;
  for (const Text word : list) {
    if (const Result<void> applied = apply_word(draft, word, sloppy); !applied) {
      return applied.error();
    }
  }
  if (draft.soft) {
    draft.connect.rpc.max_retries = draft.retries;
    draft.cache.fence_patience = draft.connect.rpc.reply_timeout;
  }
  return Options(std::move(draft));
}

}  // namespace rpcrdma::mount
