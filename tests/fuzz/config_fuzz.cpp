// rpcrdmad's config file, through the code of every key, and URLs.

#include <fcntl.h>

#include <algorithm>

#include "fuzz/rig/fuzz.hpp"
#include "server/config/keys.hpp"
#include "server/config/loading.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::fuzz {
namespace {

using namespace rpcrdmad;

constexpr const char* kConfigPath = "/run/rpcrdmad.conf";

LoadedSettings load(std::string_view text) {
  const UniqueFd file(::open(kConfigPath, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  require(::write(file.get(), text.data(), text.size()) == std::ssize(text), "a file can be made");
  return load_settings({.config_file = kConfigPath});
}

void check_url(const Url& url) {
  const Result<Url> again = Url::parse(url.to_string());
  require(again && again->transport == url.transport && again->host == url.host &&
              again->port == url.port && again->path == url.path,
          "a URL reads back as it is printed");
}

}  // namespace

std::vector<Seed> make_seeds() {
  std::vector<Seed> seeds;
  for (const Key& key : all_keys()) {
    seeds.emplace_back().bytes(bytes_of(std::string(key.name) + " = 1\n"));
  }
  for (const char* text : {
           "# note\nlisten = rdma://0.0.0.0\nlisten='tcp://[::1]:2049/' # both\r\nmetrics=[::]:1\n",
           "log-format = json\nlog-level = debug\nlog-file = \"a b\"\nmemory-budget = 64M\n",
           "[nfsd]\n/srv *(rw)\nrdma_port = 1\nsilence-timeout = .5\nmanage-gids = off\n",
           "softrdma://[fe80::1%lo]:20049/srv",
       }) {
    seeds.emplace_back().bytes(bytes_of(text));
  }
  return seeds;
}

void run(Input input) {
  const std::string_view text = text_of(input.rest());
  if (const Result<Url> url = Url::parse(text)) {
    check_url(*url);
  } else {
    require_printable(url.error().message);
  }

  const auto [settings, errors] = load(text);
  for (const std::string& error : errors) {
    require(error.find('\n') == std::string::npos, "a mistake takes one line");
  }
  for (const Url& url : settings.listeners) {
    check_url(url);
    require(Address::parse(url.host, url.port).has_value(), "a listener needs no name lookup");
  }
  require(settings.lease_time.count() > 0 && settings.server.silence_timeout.count() > 0,
          "no time is zero");
  require(settings.exports_file.is_absolute() && settings.state_directory.is_absolute(),
          "no path depends on the current directory");
  const std::string listed = to_config_text(settings);
  require(std::ranges::count(listed, '\n') == std::ssize(settings.from_config),
          "a setting is listed on one line");
}

}  // namespace rpcrdma::fuzz
