#include "admin/metrics/metrics_endpoint.hpp"

#include <fmt/core.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <limits>
#include <nlohmann/json.hpp>

#include "admin/control/protocol.hpp"
#include "admin/control/request_listener.hpp"
#include "admin/log/log_record.hpp"
#include "admin/metrics/metrics.hpp"
#include "support/errors.hpp"
#include "support/printable.hpp"
#include "support/quantities.hpp"

namespace rpcrdma::control {
namespace {

constexpr std::size_t kMaxHttpRequestSize = 8192;
constexpr auto kScrapeTimeout = std::chrono::seconds(10);
constexpr auto kMetricsCacheTime = std::chrono::milliseconds(250);

/// RFC 9112. A reply to HEAD is this alone.
std::string http_head(std::string_view status, std::size_t body_size) {
  return fmt::format(
      "HTTP/1.1 {}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
      "Content-Length: {}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n",
      status, body_size);
}

Result<UniqueFd> listen_for_scrapes(const Address& address) {
  sockaddr_storage storage{};
  const socklen_t size = address.to_sockaddr(storage);
  UniqueFd socket(::socket(storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const int on = 1;
  // At boot the address may arrive after we do, which is no reason not to serve files.
  if (!socket || ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      ::setsockopt(socket.get(), IPPROTO_IP, IP_FREEBIND, &on, sizeof on) != 0 ||
      ::bind(socket.get(), reinterpret_cast<const sockaddr*>(&storage), size) != 0 ||
      ::listen(socket.get(), RequestListener::kBacklog) != 0) {
    const int number = errno;
    Error error = errno_error(number, "cannot serve metrics on " + address.to_string());
    error.message += "; choose another address or port";
    return error;
  }
  return socket;
}

class HttpEndpoint final : public MetricsEndpoint {
 public:
  HttpEndpoint(EventLoop& loop, Function<std::string()> render)
      : loop_(loop), render_(std::move(render)) {}

  Result<void> serve(UniqueFd socket) {
    sockaddr_storage storage{};
    socklen_t size = sizeof storage;
    ::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&storage), &size);
    address_ = Address::from_sockaddr(reinterpret_cast<sockaddr&>(storage)).value_or(Address());
    auto requests = RequestListener::open(
        loop_, std::move(socket),
        {.request_end = "\r\n\r\n",
         .max_request_size = kMaxHttpRequestSize,
         .io_timeout = kScrapeTimeout,
         .privilege_of = [](int) { return Privilege::status_only; },
         .respond = [this](std::string_view request, Privilege,
                           const OnReply& reply) { reply(respond(request)); }});
    if (!requests) {
      return requests.error();
    }
    requests_ = std::move(*requests);
    return {};
  }

  Address address() const override { return address_; }

 private:
  std::string respond(std::string_view request) {
    const std::string_view method = request.substr(0, request.find(' '));
    const auto reply = [&](std::string_view status, const std::string& body) {
      return http_head(status, body.size()) + (method == "HEAD" ? "" : body);
    };
    const std::string advice = "ask for GET /metrics\n";
    if (request.size() == kMaxHttpRequestSize || method.size() == request.size()) {
      return reply("400 Bad Request", advice);
    }
    if (method != "GET" && method != "HEAD") {
      return reply("405 Method Not Allowed", advice);
    }
    const std::string_view target = request.substr(method.size() + 1);
    if (target.substr(0, target.find_first_of(" ?")) != "/metrics") {
      return reply("404 Not Found", advice);
    }
    if (loop_.now() >= stale_at_) {
      rendered_ = render_();
      stale_at_ = std::chrono::steady_clock::now() + kMetricsCacheTime;
    }
    return reply("200 OK", rendered_);
  }

  EventLoop& loop_;
  Function<std::string()> render_;
  std::string rendered_;
  TimePoint stale_at_;
  Address address_;
  std::unique_ptr<RequestListener> requests_;
};

}  // namespace

Result<Address> parse_metrics_address(std::string_view text) {
  const std::string_view host = host_of(text);
  const std::string_view before_port = text.substr(0, text.rfind(':'));
  const bool has_port = before_port.size() < text.size() &&
                        (before_port == host || before_port == fmt::format("[{}]", host));
  const auto port = has_port ? parse_count(text.substr(before_port.size() + 1)) : std::nullopt;
  if (port && *port <= std::numeric_limits<std::uint16_t>::max()) {
    if (const auto address = Address::parse(host, static_cast<std::uint16_t>(*port))) {
      return *address;
    }
  }
  return invalid_argument(fmt::format(
      "bad metrics address '{}': give a numeric ADDR:PORT, such as 127.0.0.1:9520 or [::]:9520",
      printable(text)));
}

Result<std::unique_ptr<MetricsEndpoint>> open_metrics(EventLoop& loop, const Address& address,
                                                      Function<std::string()> render) {
  Result<UniqueFd> socket = listen_for_scrapes(address);
  if (!socket) {
    return socket.error();
  }
  auto endpoint = std::make_unique<HttpEndpoint>(loop, std::move(render));
  if (const Result<void> serving = endpoint->serve(std::move(*socket)); !serving) {
    return serving.error();
  }
  return std::unique_ptr<MetricsEndpoint>(std::move(endpoint));
}

Result<std::unique_ptr<MetricsEndpoint>> open_daemon_metrics(EventLoop& loop,
                                                             const Address& address,
                                                             DaemonControls controls) {
  return open_metrics(loop, address, [held = std::move(controls)] {
    return render_metrics(describe_daemon(held), Json::array());
  });
}

}  // namespace rpcrdma::control
