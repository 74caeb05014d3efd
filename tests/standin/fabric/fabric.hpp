#pragma once

#include <filesystem>
#include <mutex>
#include <string>
#include <vector>

#include "standin/fabric/layout.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::standin {

Nanoseconds now();

/// Whether that thread is stopped or gone, and so is in the middle of no system call.
bool is_at_rest(pid_t process, pid_t thread);

/// What a device's FIFO of asynchronous events carries.
constexpr std::uint32_t async_token(ibv_event_type type, std::uint32_t subject) {
  return static_cast<std::uint32_t>(type) << 24U | subject;
}

/// One process's view of the fabric in a directory. Locking it locks Layout::mutex.
class Fabric {
 public:
  /// Throws std::runtime_error if the directory cannot hold a fabric.
  explicit Fabric(const std::filesystem::path& directory);
  Fabric(const Fabric&) = delete;
  Fabric& operator=(const Fabric&) = delete;
  ~Fabric();

  Layout* operator->() const { return shared_; }
  void lock();
  void unlock();

  /// Finds or makes a host's devices. Spaces part the devices, and commas one device's addresses.
  std::vector<Index> add_host(const std::string& addresses);
  Index device_with(const Ip& address) const;
  bool carries(Index from, Index to) const {
    return (shared_->devices[from].obstacles | shared_->devices[to].obstacles) == 0;
  }
  /// Stands for the device's directory in sysfs, until its next removal.
  std::filesystem::path directory_of(Index device) const;

  /// Makes the calling thread stand for this process: when it ends, the process counts as dead.
  Index enrol(Index host);
  bool is_alive(Index process) const;
  void poke(Index process) const;

  /// Its descriptor is -1, with errno set, on a failure.
  Bell make_bell();
  void remove_bell(const Bell& bell) const;
  void ring(const Bell& bell, std::uint32_t token);

  /// Moves a queue pair to the error state. Its owner's agent then flushes it.
  void fail(QpRecord& qp) const;
  void release(QpRecord& qp) const;
  void release(ReceiveQueueRecord& queue) const;

 private:
  struct OpenBell {
    Serial serial = 0;
    UniqueFd fifo;
  };

  std::filesystem::path path_of(const Bell& bell) const;

  std::filesystem::path directory_;
  Layout* shared_ = nullptr;
  Index self_ = 0;
  std::mutex bells_mutex_;
  std::array<OpenBell, 256> open_bells_;  ///< A cache, so that a peer costs no descriptor.
};

}  // namespace rpcrdma::standin
