#include "client/options/source.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <iterator>

#include "support/errors.hpp"
#include "support/link_local.hpp"
#include "support/printable.hpp"

namespace rpcrdma::mount {
namespace {

bool is_one_host(std::string_view host) {
  const bool has_port = std::ranges::count(host, ':') == 1;
  return !host.empty() && !has_port && host.find_first_of("[],\" ") == std::string_view::npos;
}

std::string_view without_brackets(std::string_view host) {
  const bool has_them = host.size() > 2 && host.front() == '[' && host.back() == ']';
  return has_them ? host.substr(1, host.size() - 2) : host;
}

/// Adds the addresses from `first` to `last`, stopping at one more than the client can use. Returns
/// false if the two do not form a range.
bool add_range(const Address& first, const Address& last, std::vector<std::string>& hosts) {
  std::vector<std::uint8_t> octets(first.octets().begin(), first.octets().end());
  const auto is_past_last = [&] {
    return std::ranges::lexicographical_compare(last.octets(), octets);
  };
  if (first.family() != last.family() || is_past_last()) {
    return false;
  }
  for (bool has_more = true; has_more && hosts.size() <= Client::kMaxConnections;) {
    std::array<char, INET6_ADDRSTRLEN> text{};
    hosts.emplace_back(::inet_ntop(first.family() == AddressFamily::ipv4 ? AF_INET : AF_INET6,
                                   octets.data(), text.data(), text.size()));
    has_more = !std::ranges::equal(octets, last.octets());
    for (auto octet = octets.rbegin(); has_more && ++*octet == 0;) {
      ++octet;
    }
  }
  return true;
}

/// The colon that ends the host. As for Linux's client, the path need not begin with a slash.
std::size_t find_separator(std::string_view source) {
  const std::size_t before_slash = source.find(":/");
  if (before_slash != std::string_view::npos) {
    return before_slash;
  }
  const std::size_t colon = source.find(':', source.starts_with('[') ? source.find(']') : 0);
  const std::string_view rest = source.substr(std::min(colon, source.size() - 1) + 1);
  const std::string_view name = rest.substr(0, rest.find('/'));
  // A number is more likely a port, and another colon a part of an IPv6 address.
  const bool is_path = name.find_first_not_of("0123456789") != std::string_view::npos &&
                       name.find(':') == std::string_view::npos;
  return is_path ? colon : std::string_view::npos;
}

}  // namespace

Result<void> parse_source(std::string_view source, client::ConnectSettings& connect) {
  const auto bad = [source](std::string_view problem) {
    return invalid_argument(fmt::format("bad source '{}': {}", printable(source), problem));
  };
  const std::size_t separator = source.empty() ? 0 : find_separator(source);
  std::string_view host = source.substr(0, separator);
  if (separator == std::string_view::npos || host.empty()) {
    return bad("write it as HOST:/EXPORT");
  }
  if (parse_transport(host) && source.substr(separator).starts_with("://")) {
    return bad("write it as HOST:/EXPORT, and choose the transport with -o proto=");
  }
  if (without_brackets(host) != host) {
    host = without_brackets(host);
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
  if (!connect.path.starts_with('/')) {
    connect.path.insert(0, "/");
  }
  return {};
}

std::vector<std::string> parse_hosts(std::string_view list) {
  std::vector<std::string> hosts;
  for (std::size_t start = 0; start <= list.size();) {
    std::string_view host = list.substr(start, list.find('~', start) - start);
    start += host.size() + 1;
    // An interface's name may have a dash too.
    const std::size_t dash = host.substr(0, host.find('%')).find('-');
    const auto first = dash != std::string_view::npos
                           ? Address::parse(without_brackets(host.substr(0, dash)), 0)
                           : std::nullopt;
    if (first) {
      const auto last = Address::parse(without_brackets(host.substr(dash + 1)), 0);
      if (!last || host.find('%') != std::string_view::npos || !add_range(*first, *last, hosts)) {
        return {};
      }
    } else if (host = without_brackets(host); is_one_host(host)) {
      hosts.emplace_back(host);
    } else {
      return {};
    }
  }
  return hosts;
}

std::string normalize_source(std::string_view source) {
  std::string plain;
  std::ranges::unique_copy(source, std::back_inserter(plain),
                           [](char left, char right) { return left == '/' && right == '/'; });
  if (plain.ends_with('/') && !plain.ends_with(":/")) {
    plain.pop_back();
  }
  return plain;
}

}  // namespace rpcrdma::mount
