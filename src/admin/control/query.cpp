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

Error no_answer_error() {
  return {ErrorCode::timed_out, ETIMEDOUT,
          "its process does not answer; look for a stopped or stuck one with ps"};
}

Error hang_up_error() {
  return {ErrorCode::timed_out, ECONNRESET,
          "its process hung up without an answer, so it is stopping or busy; try again"};
}

Error connect_error(int number, const std::string& path) {
  if (number == EAGAIN) {
    return no_answer_error();  // Earlier callers fill its backlog.
  }
  if (number == ENOENT || number == ECONNREFUSED) {
    return {ErrorCode::unreachable, number, "no process listens on " + printable(path)};
  }
  return errno_error(number, "cannot connect to " + printable(path));
}

Result<UniqueFd> send_request(const SocketLocation& location, const std::string& request) {
  const Result<sockaddr_un> address = unix_address(location.path);
  if (!address) {
    return address.error();
  }
  UniqueFd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!socket ||
      ::connect(socket.get(), reinterpret_cast<const sockaddr*>(&*address), sizeof *address) != 0) {
    return connect_error(errno, location.path);
  }
  if (const auto user = peer_user(socket.get());
      location.owner && user != 0U && user != location.owner) {
    return Error{ErrorCode::denied, EPERM,
                 fmt::format("{} is held by a user other than its owner, {}; remove it",
                             printable(location.path), *location.owner)};
  }
  // A request is far smaller than a new socket's buffer.
  if (::send(socket.get(), request.data(), request.size(), MSG_NOSIGNAL) < 0) {
    return hang_up_error();
  }
  return socket;
}

struct PendingQuery {
  UniqueFd socket;  ///< Open until the result is known.
  std::string reply;
  Result<Json> result = no_answer_error();

  void receive() {
    std::array<char, 65536> bytes{};
    const ssize_t count = ::recv(socket.get(), bytes.data(), bytes.size(), 0);
    if (count < 0 && errno == EAGAIN) {
      return;
    }
    reply.append(bytes.data(), static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
    if (count <= 0 || reply.ends_with('\n') || reply.size() > kMaxReplySize) {
      result = reply.empty() ? hang_up_error() : decode_reply(reply);
      socket.reset();
    }
  }
};

void receive_all(std::vector<PendingQuery>& queries, TimePoint deadline) {
  while (std::ranges::any_of(queries, [](const PendingQuery& one) { return bool(one.socket); })) {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
    std::vector<pollfd> wanted;
    wanted.reserve(queries.size());
    for (const PendingQuery& pending : queries) {
      wanted.push_back({.fd = pending.socket.get(), .events = POLLIN});
    }
    ::poll(wanted.data(), wanted.size(), std::max(static_cast<int>(left.count()), 0));
    for (std::size_t index = 0; index < wanted.size(); ++index) {
      if (wanted[index].revents != 0) {
        queries[index].receive();
      }
    }
    if (left.count() <= 0) {
      return;
    }
  }
}

std::vector<Result<Json>> ask_all(std::span<const SocketLocation> locations,
                                  const std::string& request, Duration timeout) {
  const TimePoint deadline = std::chrono::steady_clock::now() + timeout;
  std::vector<PendingQuery> queries;
  for (const SocketLocation& location : locations) {
    PendingQuery& pending = queries.emplace_back();
    if (Result<UniqueFd> socket = send_request(location, request)) {
      pending.socket = std::move(*socket);
    } else {
      pending.result = socket.error();
    }
  }
  receive_all(queries, deadline);
  std::vector<Result<Json>> results;
  results.reserve(queries.size());
  for (PendingQuery& pending : queries) {
    results.push_back(std::move(pending.result));
  }
  return results;
}

}  // namespace

std::vector<Result<Json>> ask(std::span<const SocketLocation> locations, std::string_view command,
                              Duration timeout) {
  return ask_all(locations, encode_request(command), timeout);
}

Result<Json> ask(const SocketLocation& daemon, const ExportsQuery& query) {
  // A listing needs no lookup, so only a frozen daemon is slow with it.
  constexpr std::chrono::seconds kListTimeout{10};
  const bool only_lists = query.action == ExportsQuery::Action::list;
  return ask_all({&daemon, 1}, encode_request(query), only_lists ? kListTimeout : kExportsTimeout)
      .front();
}

Result<Json> ask(const SocketLocation& location, LogsQuery query, Duration timeout) {
  return ask_all({&location, 1}, encode_request(query), timeout).front();
}

}  // namespace rpcrdma::control
