#include "admin/control/query.hpp"

#include <fmt/core.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "support/errors.hpp"
#include "support/printable.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::control {
namespace {

Error silence() {
  return {ErrorCode::timed_out, ETIMEDOUT,
          "its process does not answer; look for a stopped or stuck one with ps"};
}

Error hang_up() {
  return {ErrorCode::timed_out, ECONNRESET,
          "its process hung up without an answer, so it is stopping or busy; try again"};
}

Error connect_error(int number, const std::string& path) {
  if (number == EAGAIN) {
    return silence();  // Earlier callers fill its backlog.
  }
  if (number == ENOENT || number == ECONNREFUSED) {
    return {ErrorCode::unreachable, number, "no process listens on " + printable(path)};
  }
  return errno_error(number, "cannot connect to " + printable(path));
}

Result<UniqueFd> send_request(const Endpoint& endpoint, const std::string& request) {
  const Result<sockaddr_un> address = unix_address(endpoint.path);
  if (!address) {
    return address.error();
  }
  UniqueFd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!socket ||
      ::connect(socket.get(), reinterpret_cast<const sockaddr*>(&*address), sizeof *address) != 0) {
    return connect_error(errno, endpoint.path);
  }
  if (const auto user = peer_user(socket.get());
      endpoint.owner && user != 0U && user != endpoint.owner) {
    return Error{ErrorCode::denied, EPERM,
                 fmt::format("{} is held by a user other than its owner, {}; remove it",
                             printable(endpoint.path), *endpoint.owner)};
  }
  // A request is far smaller than a new socket's buffer.
  if (::send(socket.get(), request.data(), request.size(), MSG_NOSIGNAL) < 0) {
    return hang_up();
  }
  return socket;
}

struct Exchange {
  UniqueFd socket;  ///< Open until the outcome is known.
  std::string reply;
  Result<Json> outcome = silence();

  void receive() {
    std::array<char, 65536> bytes{};
    const ssize_t count = ::recv(socket.get(), bytes.data(), bytes.size(), 0);
    if (count < 0 && errno == EAGAIN) {
      return;
    }
    reply.append(bytes.data(), static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
    if (count <= 0 || reply.ends_with('\n') || reply.size() > kMaxReplySize) {
      outcome = reply.empty() ? hang_up() : decode_reply(reply);
      socket.reset();
    }
  }
};

void receive_all(std::vector<Exchange>& exchanges, TimePoint deadline) {
  while (std::ranges::any_of(exchanges, [](const Exchange& one) { return bool(one.socket); })) {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
    std::vector<pollfd> wanted;
    wanted.reserve(exchanges.size());
    for (const Exchange& exchange : exchanges) {
      wanted.push_back({.fd = exchange.socket.get(), .events = POLLIN});
    }
    ::poll(wanted.data(), wanted.size(), std::max(static_cast<int>(left.count()), 0));
    for (std::size_t index = 0; index < wanted.size(); ++index) {
      if (wanted[index].revents != 0) {
        exchanges[index].receive();
      }
    }
    if (left.count() <= 0) {
      return;
    }
  }
}

std::vector<Result<Json>> exchange_all(std::span<const Endpoint> endpoints,
                                       const std::string& request, Duration patience) {
  const TimePoint deadline = std::chrono::steady_clock::now() + patience;
  std::vector<Exchange> exchanges;
  for (const Endpoint& endpoint : endpoints) {
    Exchange& exchange = exchanges.emplace_back();
    if (Result<UniqueFd> socket = send_request(endpoint, request)) {
      exchange.socket = std::move(*socket);
    } else {
      exchange.outcome = socket.error();
    }
  }
  receive_all(exchanges, deadline);
  std::vector<Result<Json>> outcomes;
  outcomes.reserve(exchanges.size());
  for (Exchange& exchange : exchanges) {
    outcomes.push_back(std::move(exchange.outcome));
  }
  return outcomes;
}

}  // namespace

std::vector<Result<Json>> ask(std::span<const Endpoint> endpoints, std::string_view command,
                              Duration patience) {
  return exchange_all(endpoints, encode_request(command), patience);
}

Result<Json> ask(const Endpoint& daemon, const ExportsQuery& query) {
  // A listing needs no lookup, so only a frozen daemon is slow with it.
  constexpr std::chrono::seconds kListPatience{10};
  const bool only_lists = query.action == ExportsQuery::Action::list;
  return exchange_all({&daemon, 1}, encode_request(query),
                      only_lists ? kListPatience : kExportsPatience)
      .front();
}

Result<Json> ask(const Endpoint& endpoint, LogsQuery query, Duration patience) {
  return exchange_all({&endpoint, 1}, encode_request(query), patience).front();
}

}  // namespace rpcrdma::control
