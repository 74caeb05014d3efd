#include "mount/source.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>

#include "support/errors.hpp"
#include "support/printable.hpp"

namespace rpcrdma::mount {
namespace {

bool is_link_local(const Address& address) {
  const auto octets = address.octets();
  return address.family() == AddressFamily::ipv6 && octets[0] == 0xfe && (octets[1] & 0xc0) == 0x80;
}

/// Other clients take FIRST-LAST for a range of addresses, which would pass for a name here.
bool is_one_host(std::string_view host) {
  constexpr std::size_t kNowhere = std::string_view::npos;
  const std::size_t dash = host.find('-');
  const bool is_range =
      dash != kNowhere && host.find('%') > dash && Address::parse(host.substr(0, dash), 0);
  const bool has_port = std::ranges::count(host, ':') == 1;
  return !host.empty() && !is_range && !has_port && host.find_first_of("[],\" ") == kNowhere;
}

}  // namespace

Result<void> parse_source(std::string_view source, client::ConnectSettings& connect) {
  const auto bad = [source](std::string_view problem) {
    return invalid_argument(fmt::format("bad source '{}': {}", printable(source), problem));
  };
  const std::size_t separator = source.find(":/");
  std::string_view host = source.substr(0, separator);
  if (separator == std::string_view::npos || host.empty()) {
    return bad("write it as HOST:/EXPORT");
  }
  if (parse_transport(host) && source.substr(separator).starts_with("://")) {
    return bad("write it as HOST:/EXPORT, and choose the transport with -o proto=");
  }
  if (host.size() > 2 && host.front() == '[' && host.back() == ']') {
    host = host.substr(1, host.size() - 2);
  } else if (std::ranges::count(host, ':') == 1) {
    return bad("write it as HOST:/EXPORT, and give a port with -o port=");
  } else if (host.find_first_of(":[]") != std::string_view::npos) {
    return bad("put an IPv6 address in brackets, as in [2001:db8::1]:/export");
  }
  if (const auto address = Address::parse(host, 0);
      address && is_link_local(*address) && host.find('%') == std::string_view::npos) {
    return bad("a link-local address needs its interface, as in [fe80::1%ib0]:/export");
  }
  connect.host = host;
  connect.path = source.substr(separator + 1);
  return {};
}

std::vector<std::string> parse_hosts(std::string_view list) {
  std::vector<std::string> hosts;
  for (std::size_t start = 0; start <= list.size();) {
    std::string_view host = list.substr(start, list.find('~', start) - start);
    start += host.size() + 1;
    if (host.size() > 2 && host.front() == '[' && host.back() == ']') {
      host = host.substr(1, host.size() - 2);
    }
    if (!is_one_host(host) || hosts.size() == Client::kMaxConnections) {
      return {};
    }
    hosts.emplace_back(host);
  }
  return hosts;
}

std::string plain_source(std::string_view source) {
  std::string plain;
  std::ranges::unique_copy(source, std::back_inserter(plain),
                           [](char left, char right) { return left == '/' && right == '/'; });
  if (plain.ends_with('/') && !plain.ends_with(":/")) {
    plain.pop_back();
  }
  return plain;
}

}  // namespace rpcrdma::mount
