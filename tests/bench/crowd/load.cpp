// A crowd of which some are busy: what it costs the daemon, and how evenly it is served.

#include <cmath>
#include <filesystem>
#include <fstream>
#include <functional>
#include <vector>

#include "crowd.hpp"

namespace rpcrdma::crowd {
namespace {

constexpr std::uint32_t kLarge = 1 << 20;
constexpr std::size_t kDepth = 8;  ///< Calls that each busy client keeps in flight.
constexpr int kStorms = 600;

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

class Load : Crowd {
 public:
  Load(Url server, Daemon daemon) : Crowd(std::move(server), 60s), daemon_(std::move(daemon)) {}

  /// Each client that is to be busy finds a file of its own.
  void gather(std::size_t count, std::size_t busy) {
    const double before = daemon_.mebibytes("RssAnon");
    while (clients.size() < count) {
      ask(add_client());
      if (clients.size() % busy == 0 || clients.size() == count) {
        run();
      }
    }
    fmt::print("{} idle connections: {:.0f} MiB resident, {:.0f} KiB for each\n", count,
               daemon_.mebibytes("VmRSS"),
               (daemon_.mebibytes("RssAnon") - before) * 1024 / static_cast<double>(count - 1));
    files_.resize(busy);
    for (std::size_t index = 0; index < busy; ++index) {
      call<nfs::v3::Lookup>(clients[index], {root, std::to_string(index)},
                            [this, index](const auto& results) { files_[index] = results.file; });
    }
    run();
  }

  void work(bool writes, std::uint32_t size, Duration length) {
    // Those that start first have the server to themselves for a moment, which is not counted.
    begin_ = loop->now() + length / 2;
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
        "{:5} {:4} KiB: {:.0f} a second; calls of a busy client {:.0f} least, {:.0f} median, "
        "{:.0f} most, Jain "
        "{:.3f}; GETATTR of an idle one {} ms median, {} ms worst of {}; peak {:.0f} MiB\n",
        writes ? "write" : "read", size / 1024, sum / std::chrono::duration<double>(length).count(),
        calls.front(), calls[calls.size() / 2], calls.back(),
        sum * sum / (static_cast<double>(calls.size()) * squares),
        pauses_[pauses_.size() / 2] / 1ms, pauses_.back() / 1ms, pauses_.size(),
        daemon_.mebibytes("VmHWM"));
  }

  void take_roll() {
    for (Client& client : clients) {
      ask(client);
    }
    run();
    fmt::print(
        "all {} are answered, and {} had to reconnect; peak {:.0f} MiB resident, {:.0f} MiB "
        "locked, "
        "{} descriptors\n",
        clients.size(), count_reconnected(), daemon_.mebibytes("VmHWM"),
        daemon_.mebibytes("VmLck") + daemon_.mebibytes("VmPin"), daemon_.descriptors());
  }

  /// The busy clients all reconnect and work, with no rest in which the daemon could sweep its
  /// heap.
  void storm() {
    for (int round = 1; round <= kStorms; ++round) {
      for (std::size_t index = 0; index < files_.size(); ++index) {
        clients[index].reconnect();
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
  void transfer(std::size_t index, bool writes, std::uint32_t size, std::function<void()> next) {
    auto check = [size, then = std::move(next)](const auto& results) {
      if (results.count != size) {
        die("a transfer was short");
      }
      then();
    };
    if (writes) {
      call<nfs::v3::Write>(clients[index],
                           {.file = files_[index], .count = size, .data = data_.slice(0, size)},
                           std::move(check));
    } else {
      call<nfs::v3::Read>(clients[index], {files_[index], 0, size}, std::move(check));
    }
  }

  void keep_busy(std::size_t index, bool writes, std::uint32_t size, double& calls) {
    transfer(index, writes, size, [this, index, writes, size, &calls] {
      if (loop->now() < end_) {
        calls += loop->now() >= begin_ ? 1 : 0;
        keep_busy(index, writes, size, calls);
      }
    });
  }

  /// One at a time, in turn.
  void wake_idle_clients() {
    Client& client = clients[files_.size() + woken_++ % (clients.size() - files_.size())];
    call<nfs::v3::Getattr>(client, root, [this, began = loop->now()](const auto&) {
      pauses_.push_back(loop->now() - began);
      if (loop->now() < end_) {
        wake_idle_clients();
      }
    });
  }

  Daemon daemon_;
  std::vector<nfs::v3::FileHandle> files_;  ///< Of the busy clients, which come first.
  Buffer data_ = Buffer::copy_of(std::vector(kLarge, std::byte{'w'}));
  TimePoint begin_;
  TimePoint end_;
  std::size_t woken_ = 0;
  std::vector<Duration> pauses_;
};

}  // namespace

void make_load(const Url& server, Arguments arguments) {
  const std::size_t count = std::stoul(arguments[1]);
  const std::size_t busy = std::stoul(arguments[2]);
  const Duration length = std::chrono::milliseconds(std::lround(1000 * std::stod(arguments[3])));
  if (busy == 0 || count <= busy) {
    die("some clients must be busy, and some idle");
  }
  Load load(server, {"/proc/" + arguments[0]});
  load.gather(count, busy);
  if (length.count() == 0) {
    load.storm();
  } else {
    load.work(false, 4096, length);
    load.work(true, 4096, length);
    // Large calls are few, and chance would decide a short count of them.
    load.work(false, kLarge, 4 * length);
    load.work(true, kLarge, 4 * length);
  }
  load.take_roll();
}

}  // namespace rpcrdma::crowd
