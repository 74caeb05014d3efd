#pragma once

#include <map>
#include <memory>

#include "standin/fabric/fabric.hpp"

/// Marks a function of libibverbs or librdmacm, which takes the place of the library's own.
#define STANDIN_EXPORT extern "C" __attribute__((visibility("default")))

namespace rpcrdma::standin {

class QueuePair;

/// For the functions that report through errno.
inline int fail_with(int error) {
  errno = error;
  return error == 0 ? 0 : -1;
}

inline std::nullptr_t null_with(int error) {
  errno = error;
  return nullptr;
}

/// Ends the process, for a fault of the test's set-up that no card could have.
[[noreturn]] void give_up(const std::string& reason);

/// What the RPCRDMA_STANDIN_ variables ask for.
struct Settings {
  static Settings from_environment();

  CardProfile card;
  std::string directory;
  std::string addresses;
  double time_scale = 1;
  Nanoseconds resend_interval = 0;
  bool is_rdma_core_44 = false;
};

/// This process as a member of the fabric. It is made by the first verb, and never destroyed. Its
/// agent thread does what a card does unasked: retransmitting, and flushing failed queue pairs.
class Process {
 public:
  static Process& get();

  ProcessRecord& record() { return fabric->processes[index]; }

  /// Counts a set-up verb, and takes the time of that many firmware commands.
  void slow_verb(Index device, std::string_view verb, std::size_t commands);

  /// False if RLIMIT_MEMLOCK forbids it.
  bool pin(std::size_t bytes);
  void unpin(std::size_t bytes) { record().pinned_bytes -= bytes; }

  void add(QueuePair& qp);
  void remove(const QueuePair& qp);
  /// Calls `use` with that queue pair, if it exists, and keeps it from being destroyed meanwhile.
  template <typename Use>
  void with_qp(std::uint32_t qp_num, const Use& use) {
    const std::scoped_lock lock(qps_mutex_);
    if (const auto found = qps_.find(qp_num); found != qps_.end()) {
      use(*found->second);
    }
  }
  void retry_at(Nanoseconds time, std::uint32_t qp_num);

  const Settings settings;
  Fabric fabric;
  const std::vector<Index> devices;
  Index index = 0;

 private:
  Process();
  [[noreturn]] void run_agent();
  /// Returns when the next one is due.
  Nanoseconds run_retries();

  std::mutex qps_mutex_;
  std::map<std::uint32_t, QueuePair*> qps_;
  std::mutex retries_mutex_;
  std::multimap<Nanoseconds, std::uint32_t> retries_;
};

}  // namespace rpcrdma::standin
