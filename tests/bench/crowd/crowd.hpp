#pragma once

// Many NFSv3 clients of one rpcrdmad, on one loop. crowd.sh runs them: see docs/performance.md.

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <deque>
#include <span>
#include <string>

#include "nfs/v3/mount.hpp"
#include "nfs/v3/procedures.hpp"
#include "rpcrdma/client.hpp"

namespace rpcrdma::crowd {

using namespace std::chrono_literals;
using Arguments = std::span<const std::string>;

[[noreturn]] inline void die(const std::string& why) {
  fmt::print(stderr, "crowd_bench: {}\n", why);
  std::_Exit(EXIT_FAILURE);
}

class Crowd {
 public:
  /// It begins with one client, which mounts the export.
  Crowd(Url server, Duration silence_timeout)
      : server_(std::move(server)), silence_timeout_(silence_timeout) {
    call<nfs::mount3::Mount>(add_client(), {server_.path},
                             [this](const auto& results) { root = results.fhandle; });
    run();
  }

  /// It connects at its first call. A socket's connection to a local address comes from that
  /// address, so each gets its own. On the stand-in they register memory in the cheapest way,
  /// since they stand for separate machines and share the server's processors.
  Client& add_client() {
    Url url = server_;
    ClientOptions options{.silence_timeout = silence_timeout_};
    if (url.transport == Transport::rdma) {
      options.memory_registration = MemoryRegistration::pool;
    } else {
      url.host = fmt::format("127.1.{}.{}", clients.size() / 250, 1 + clients.size() % 250);
    }
    return clients.emplace_back(*loop, url, std::move(options));
  }

  template <typename Wire, typename Handler>
  void call(Client& client, const typename Wire::Arguments& arguments, Handler handler) {
    Call made = nfs::make_call<Wire>(arguments);
    made.credentials.emplace();
    ++waiting_;
    client.call(std::move(made), [this, then = std::move(handler)](const Result<Reply>& reply) {
      const auto results =
          reply ? nfs::decode<typename Wire::Results>(reply->results) : std::nullopt;
      if (!results || results->status != nfs::Status::ok) {
        die(fmt::format("{} failed: {}", Wire::kName, reply ? "refused" : reply.error().message));
      }
      then(*results);
      if (--waiting_ == 0) {
        loop->stop();
      }
    });
  }

  void ask(Client& client) {
    call<nfs::v3::Getattr>(client, root, [](const auto&) {});
  }

  /// Until every call is answered.
  void run() const {
    if (waiting_ > 0) {
      loop->run();
    }
  }

  std::ptrdiff_t count_reconnected() const {
    return std::ranges::count_if(clients, [](const Client& client) {
      return client.status().connections.at(0).reconnects > 0;
    });
  }

  std::unique_ptr<EventLoop> loop = *EventLoop::create();
  std::deque<Client> clients;
  nfs::v3::FileHandle root;

 private:
  Url server_;
  Duration silence_timeout_;
  std::size_t waiting_ = 0;
};

// The commands of crowd_bench. main.cpp lists their arguments.
void make_load(const Url& server, Arguments arguments);
void answer_rolls(const Url& server, std::size_t count);
void time_waits(const Url& server);

}  // namespace rpcrdma::crowd
