#include "rpcrdma/url.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "support/errors.hpp"
#include "support/printable.hpp"

namespace rpcrdma {
namespace {

Error bad_url(std::string_view text, std::string_view problem) {
  return invalid_argument(fmt::format("bad URL '{}': {}", printable(text), problem));
}

bool is_host_character(char character) {
  return character > ' ' && character < '\x7f' && character != '[' && character != ']' &&
         character != '@';
}

}  // namespace

Result<Url> Url::parse(std::string_view text) {
  constexpr std::string_view kSeparator = "://";
  const std::size_t scheme_end = text.find(kSeparator);
  const std::optional<Transport> transport = parse_transport(text.substr(0, scheme_end));
  if (scheme_end == std::string_view::npos || !transport) {
    return bad_url(text, "begin it with rdma://, softrdma:// or tcp://");
  }
  const std::string_view rest = text.substr(scheme_end + kSeparator.size());
  const std::string_view authority = rest.substr(0, rest.find('/'));

  std::string_view host = authority.substr(0, authority.find(':'));
  std::string_view port = authority.substr(host.size());
  if (authority.starts_with('[')) {
    const std::size_t bracket = authority.find(']');
    if (bracket == std::string_view::npos) {
      return bad_url(text, "close the bracket after the IPv6 address");
    }
    host = authority.substr(1, bracket - 1);
    port = authority.substr(bracket + 1);
  } else if (std::ranges::count(authority, ':') > 1) {
    return bad_url(text, "put an IPv6 address in brackets, as in rdma://[2001:db8::1]");
  }
  if (host.empty() || !std::ranges::all_of(host, is_host_character)) {
    return bad_url(text, "give a host name or address after ://");
  }

  Url url{.transport = *transport,
          .host = std::string(host),
          .path = std::string(rest.substr(authority.size()))};
  if (!port.empty()) {
    const char* end = port.data() + port.size();
    const auto [stop, error] = std::from_chars(port.data() + 1, end, url.port);
    if (port.front() != ':' || error != std::errc() || stop != end) {
      return bad_url(text, "the port must be a number from 0 to 65535, after a colon");
    }
  }
  return url;
}

std::string Url::to_string() const {
  const bool bracketed = host.find(':') != std::string::npos;
  return fmt::format("{}://{}:{}{}", rpcrdma::to_string(transport),
                     bracketed ? "[" + host + "]" : host, port, path);
}

}  // namespace rpcrdma
