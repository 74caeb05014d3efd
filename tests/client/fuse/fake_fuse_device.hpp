#pragma once

#include <linux/fuse.h>
#include <sys/types.h>
#include <sys/uio.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <random>
#include <set>
#include <string>

#include "client/fuse/device/fuse_device.hpp"
#include "client/inode/inode.hpp"

namespace rpcrdma::mount {

/// Does what readv(2) does.
inline void scatter(std::string_view bytes, const Inbox::Place& place) {
  for (const iovec& part : place.parts()) {
    bytes.remove_prefix(bytes.copy(static_cast<char*>(part.iov_base), part.iov_len));
  }
}

using client::Async;
using client::AsyncResult;
using client::NodeId;

struct MountState;

template <typename Struct>
std::string bytes_of(const Struct& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

template <typename Struct>
Struct decode(std::string_view bytes) {
  Struct value{};
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

/// Stands in for /dev/fuse. Each request is held up for a random time on its way to the handlers,
/// and so is its reply, as when a thread is preempted. It fails the test unless every request gets
/// exactly one reply.
class FakeFuseDevice final : public FuseChannel {
 public:
  FakeFuseDevice(Scheduler& scheduler, std::uint64_t seed);
  FakeFuseDevice(const FakeFuseDevice&) = delete;
  FakeFuseDevice& operator=(const FakeFuseDevice&) = delete;
  ~FakeFuseDevice() override;

  void connect(MountState& state) { mount_ = &state; }

  AsyncResult<std::string> call(fuse_opcode opcode, NodeId nodeid, pid_t thread, std::string body);

  /// Ends once the requests that have been made so far have reached the handlers.
  Async<void> await_delivery();

  /// Lets others run, mostly for an instant and now and then for longer than a server takes.
  Async<void> preempt();

  Scheduler& scheduler() const { return scheduler_; }
  int sent(fuse_opcode opcode) { return sent_[opcode]; }

  /// The latest events, for the message of a failure.
  void note(std::string event);
  std::string history() const;

 private:
  int write(std::span<const iovec> parts) override;
  void deliver(const std::string& request);

  Scheduler& scheduler_;
  TimePoint began_ = scheduler_.now();
  std::mt19937_64 random_;
  MountState* mount_ = nullptr;
  std::uint64_t last_unique_ = 0;
  std::map<std::uint64_t, std::string> replies_;  ///< Empty while one is awaited.
  std::set<std::uint64_t> undelivered_;
  client::Condition replied_{scheduler_};
  std::map<fuse_opcode, int> sent_;
  std::deque<std::pair<TimePoint, std::string>> events_;
};

}  // namespace rpcrdma::mount
