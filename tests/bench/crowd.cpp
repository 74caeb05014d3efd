// Many NFSv3 clients of one rpcrdmad, some of them busy. crowd.sh runs it: see docs/performance.md.

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <deque>
#include <filesystem>
#include <fstream>
#include <functional>
#include <string>
#include <vector>

#include "nfs/v3/mount.hpp"
#include "nfs/v3/procedures.hpp"
#include "rpcrdma/client.hpp"

namespace rpcrdma::crowd {
namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t kLarge = 1 << 20;
constexpr std::size_t kDepth = 8;  ///< Calls that each busy client keeps in flight.
constexpr int kStorms = 600;

[[noreturn]] void die(const std::string& why) {
  fmt::print(stderr, "crowd_bench: {}\n", why);
  std::_Exit(EXIT_FAILURE);
}

/// The daemon, as /proc shows it.
struct Daemon {
  double mebibytes(const std::string& key) const {
    std::ifstream status(directory / "status");
    for (std::string line; std::getline(status, line);) {
      if (line.starts_with(key + ":")) {
        return std::stod(line.substr(key.size() + 1)) / 1024;
      }
    }
    die("the daemon's status has no " + key);
  }

  std::ptrdiff_t descriptors() const {
    return std::distance(std::filesystem::directory_iterator(directory / "fd"), {});
  }

  std::filesystem::path directory;
};

class Crowd {
 public:
  Crowd(Url server, Daemon daemon) : server_(std::move(server)), daemon_(std::move(daemon)) {}

  /// Each client is an address of its own, and finds a file of its own if it is to be busy.
  void gather(std::size_t count, std::size_t busy) {
    add_client();
    call<nfs::mount3::Mount>(clients_[0], {server_.path},
                             [this](const auto& results) { root_ = results.fhandle; });
    run();
    const double before = daemon_.mebibytes("RssAnon");
    while (clients_.size() < count) {
      call<nfs::v3::Getattr>(add_client(), root_, [](const auto&) {});
      if (waiting_ == busy || clients_.size() == count) {
        run();
      }
    }
    fmt::print("{} idle connections: {:.0f} MiB resident, {:.0f} KiB for each\n", count,
               daemon_.mebibytes("VmRSS"),
               (daemon_.mebibytes("RssAnon") - before) * 1024 / static_cast<double>(count - 1));
    files_.resize(busy);
    for (std::size_t index = 0; index < busy; ++index) {
      call<nfs::v3::Lookup>(clients_[index], {root_, std::to_string(index)},
                            [this, index](const auto& results) { files_[index] = results.file; });
    }
    run();
  }

  void work(bool writes, std::uint32_t size, Duration length) {
    // Those that start first have the server to themselves for a moment, which is not counted.
    begin_ = loop_->now() + length / 2;
    end_ = begin_ + length;
    std::vector<double> calls(files_.size());
    for (std::size_t started = 0; started < kDepth * calls.size(); ++started) {
      keep_busy(started % calls.size(), writes, size, calls[started % calls.size()]);
    }
    pauses_.clear();
    wake_idle_clients();
    run();
    std::ranges::sort(calls);
    std::ranges::sort(pauses_);
    double sum = 0;
    double squares = 0;
    for (const double count : calls) {
      sum += count;
      squares += count * count;
    }
    fmt::print(
        "{:5} {:4} KiB: calls of a busy client {:.0f} least, {:.0f} median, {:.0f} most, Jain "
        "{:.3f}; GETATTR of an idle one {} ms median, {} ms worst of {}; peak {:.0f} MiB\n",
        writes ? "write" : "read", size / 1024, calls.front(), calls[calls.size() / 2],
        calls.back(), sum * sum / (static_cast<double>(calls.size()) * squares),
        pauses_[pauses_.size() / 2] / 1ms, pauses_.back() / 1ms, pauses_.size(),
        daemon_.mebibytes("VmHWM"));
  }

  void take_roll() {
    for (Client& client : clients_) {
      call<nfs::v3::Getattr>(client, root_, [](const auto&) {});
    }
    run();
    const auto lost = std::ranges::count_if(clients_, [](const Client& client) {
      return client.status().connections.at(0).reconnects > 0;
    });
    fmt::print(
        "all {} are answered, and {} had to reconnect; peak {:.0f} MiB resident, {:.0f} MiB "
        "locked, "
        "{} descriptors\n",
        clients_.size(), lost, daemon_.mebibytes("VmHWM"),
        daemon_.mebibytes("VmLck") + daemon_.mebibytes("VmPin"), daemon_.descriptors());
  }

  /// The busy clients all reconnect and work, with no rest in which the daemon could sweep its
  /// heap.
  void storm() {
    for (int round = 1; round <= kStorms; ++round) {
      for (std::size_t index = 0; index < files_.size(); ++index) {
        clients_[index].reconnect();
        for (std::size_t count = 0; count < kDepth; ++count) {
          transfer(index, count % 2 == 0, 2048, [] {});
        }
      }
      run();
      if (round == 1 || round % (kStorms / 10) == 0) {
        fmt::print("after storm {}: {:.0f} MiB resident\n", round, daemon_.mebibytes("VmRSS"));
      }
    }
  }

 private:
  /// A connection to a local address comes from that address.
  Client& add_client() {
    Url url = server_;
    url.host = fmt::format("127.1.{}.{}", clients_.size() / 250, 1 + clients_.size() % 250);
    return clients_.emplace_back(*loop_, url, ClientOptions{.silence_timeout = 60s});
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
        loop_->stop();
      }
    });
  }

  void run() {
    if (waiting_ > 0) {
      loop_->run();
    }
  }

  void transfer(std::size_t index, bool writes, std::uint32_t size, std::function<void()> next) {
    auto check = [size, then = std::move(next)](const auto& results) {
      if (results.count != size) {
        die("a transfer was short");
      }
      then();
    };
    if (writes) {
      call<nfs::v3::Write>(clients_[index],
                           {.file = files_[index], .count = size, .data = data_.slice(0, size)},
                           std::move(check));
    } else {
      call<nfs::v3::Read>(clients_[index], {files_[index], 0, size}, std::move(check));
    }
  }

  void keep_busy(std::size_t index, bool writes, std::uint32_t size, double& calls) {
    transfer(index, writes, size, [this, index, writes, size, &calls] {
      if (loop_->now() < end_) {
        calls += loop_->now() >= begin_ ? 1 : 0;
        keep_busy(index, writes, size, calls);
      }
    });
  }

  /// One at a time, in turn.
  void wake_idle_clients() {
    Client& client = clients_[files_.size() + woken_++ % (clients_.size() - files_.size())];
    call<nfs::v3::Getattr>(client, root_, [this, began = loop_->now()](const auto&) {
      pauses_.push_back(loop_->now() - began);
      if (loop_->now() < end_) {
        wake_idle_clients();
      }
    });
  }

  Url server_;
  Daemon daemon_;
  std::unique_ptr<EventLoop> loop_ = *EventLoop::create();
  std::deque<Client> clients_;
  nfs::v3::FileHandle root_;
  std::vector<nfs::v3::FileHandle> files_;  ///< Of the busy clients, which come first.
  Buffer data_ = Buffer::copy_of(std::vector(kLarge, std::byte{'w'}));
  std::size_t waiting_ = 0;
  TimePoint begin_;
  TimePoint end_;
  std::size_t woken_ = 0;
  std::vector<Duration> pauses_;
};

}  // namespace
}  // namespace rpcrdma::crowd

int main(int argc, char** argv) {
  using namespace rpcrdma::crowd;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const auto url = rpcrdma::Url::parse(arguments.empty() ? "" : arguments[0]);
  if (arguments.size() != 5 || !url || std::stoul(arguments[3]) == 0 ||
      std::stoul(arguments[2]) <= std::stoul(arguments[3])) {
    die("usage: crowd_bench URL DAEMON_PID CONNECTIONS BUSY SECONDS (0 for storms of reconnects)");
  }
  Crowd crowd(*url, {"/proc/" + arguments[1]});
  crowd.gather(std::stoul(arguments[2]), std::stoul(arguments[3]));
  const rpcrdma::Duration length = std::chrono::seconds(std::stoul(arguments[4]));
  if (length.count() == 0) {
    crowd.storm();
  } else {
    crowd.work(false, 4096, length);
    crowd.work(true, 4096, length);
    // Large calls are few, and chance would decide a short count of them.
    crowd.work(false, kLarge, 4 * length);
    crowd.work(true, kLarge, 4 * length);
  }
  crowd.take_roll();
}
