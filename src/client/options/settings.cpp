#include "client/options/settings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "support/errors.hpp"
#include "support/printable.hpp"

namespace rpcrdma::mount {
namespace {

using Words = std::vector<std::string>;

std::string seconds_word(std::string_view name, Duration time) {
  constexpr Duration kSecond = std::chrono::seconds(1);
  std::string word = fmt::format("{}={}.{:09}", name, time / kSecond,
                                 std::chrono::nanoseconds(time % kSecond).count());
  word.erase(word.find_last_not_of('0') + 1);
  word.erase(word.find_last_not_of('.') + 1);
  return word;
}

void add_if(Words& words, bool wanted, std::string word) {
  if (wanted) {
    words.push_back(std::move(word));
  }
}

const char* locking_word(const ServerLocks& locks) {
  if (!locks.flock && !locks.posix) {
    return "nolock";
  }
  return !locks.flock ? "local_lock=flock" : !locks.posix ? "local_lock=posix" : "local_lock=none";
}

Words connection_words(const client::ConnectSettings& connect) {
  const ClientOptions& rpc = connect.rpc;
  Words words;
  if (connect.versions.size() == 1) {
    words.push_back(fmt::format("vers={}", to_string(connect.versions.front())));
  } else if (connect.versions.back() != client::NfsVersion::v3) {
    words.emplace_back("vers=4");
  }
  words.push_back(fmt::format("proto={}{}",
                              connect.transport ? to_string(*connect.transport) : "auto",
                              rpc.family == AddressFamily::ipv6 ? "6" : ""));
  add_if(words, connect.port || connect.transport,
         fmt::format("port={}", connect.port.value_or(
                                    default_port(connect.transport.value_or(Transport::rdma)))));
  add_if(words, connect.mount_port.has_value(),
         fmt::format("mountport={}", connect.mount_port.value_or(0)));
  words.push_back(fmt::format("rsize={}", connect.read_size));
  words.push_back(fmt::format("wsize={}", connect.write_size));
  const char* softness = connect.timeout_error == ETIMEDOUT ? "softerr" : "soft";
  words.emplace_back(rpc.max_retries ? softness : "hard");
  words.push_back(fmt::format("timeo={}", rpc.reply_timeout / std::chrono::milliseconds(100)));
  add_if(words, rpc.max_retries.has_value(),
         fmt::format("retrans={}", rpc.max_retries.value_or(0)));
  add_if(words, !rpc.reserved_port, "noresvport");

  const ClientOptions usual;
  add_if(words, rpc.connections != usual.connections, fmt::format("nconnect={}", rpc.connections));
  add_if(words, !rpc.hosts.empty(), fmt::format("remoteports={}", fmt::join(rpc.hosts, "~")));
  add_if(words, rpc.fallback_port.has_value(),
         rpc.fallback_port == default_port(Transport::tcp)
             ? "fallback=tcp"
             : fmt::format("fallback=tcp:{}", rpc.fallback_port.value_or(0)));
  add_if(words, rpc.memory_registration != usual.memory_registration,
         fmt::format("memreg={}", to_string(rpc.memory_registration)));
  add_if(words, rpc.memory_budget != usual.memory_budget,
         fmt::format("membudget={}", rpc.memory_budget));
  add_if(words, rpc.silence_timeout != usual.silence_timeout,
         seconds_word("silence", rpc.silence_timeout));
  add_if(words, rpc.idle_timeout != usual.idle_timeout, seconds_word("idle", rpc.idle_timeout));
  add_if(words, rpc.traffic_class.has_value(),
         fmt::format("tos={}", rpc.traffic_class.value_or(0)));
  return words;
}

void add_cache_words(Words& words, const client::CacheSettings& cache) {
  const client::CacheSettings usual;
  const auto add_time = [&words](std::string_view name, Duration time, Duration usual_time) {
    add_if(words, time != usual_time, seconds_word(name, time));
  };
  add_time("acregmin", cache.files.least, usual.files.least);
  add_time("acregmax", cache.files.most, usual.files.most);
  add_time("acdirmin", cache.directories.least, usual.directories.least);
  add_time("acdirmax", cache.directories.most, usual.directories.most);
  add_if(words, !cache.close_to_open, "nocto");
  add_if(words, cache.lookups == client::LookupCache::positive, "lookupcache=positive");
  add_if(words, cache.lookups == client::LookupCache::none, "lookupcache=none");
  add_if(words, !cache.list_with_attributes, "nordirplus");
  add_if(words, !cache.acls, "noacl");
  add_if(words, cache.max_nodes != usual.max_nodes, fmt::format("inodes={}", cache.max_nodes));
}

}  // namespace

std::string spell_settings(const Options& options) {
  Words words = connection_words(options.connect);
  add_cache_words(words, options.cache);
  words.emplace_back(locking_word(options.locks));
  add_if(words, options.wait_for_writes, "write=wait");
  const GenericFlags& flags = options.flags;
  add_if(words, flags.synchronous, "sync");
  add_if(words, flags.devices, "dev");
  add_if(words, flags.default_permissions == false, "nodefault_permissions");
  words.insert(words.end(), flags.labels.begin(), flags.labels.end());
  add_if(words, !options.log_file.empty(), fmt::format("logfile=\"{}\"", options.log_file));
  return fmt::format("{}", fmt::join(words, ","));
}

Result<void> check_settings_kept(std::string_view source, std::string_view settings,
                                 std::string_view words) {
  // Sloppily, since the mount may be of a later release than this program.
  const auto outcome_of = [&](std::string_view added) {
    const auto options = parse_options(source, fmt::format("{},{}", settings, added), true);
    return options ? spell_settings(*options) : options.error().message;
  };
  const std::string present = outcome_of("");
  if (outcome_of(words) == present) {
    return {};
  }
  const std::vector<std::string_view> list = split_options(words);
  const auto culprit = std::find_if(list.rbegin(), list.rend(), [&](std::string_view word) {
    return outcome_of(word) != present;
  });
  return invalid_argument(
      fmt::format("option '{}' cannot be changed in place; unmount, and mount again",
                  printable(culprit != list.rend() ? *culprit : words)));
}

}  // namespace rpcrdma::mount
