#pragma once

#include <map>

#include "standin/fabric/fabric.hpp"

namespace rpcrdma::standin {

/// Injects faults into a fabric, and reads its counters, from any process. A target is the address
/// of a device, or "host:ADDRESS" for all of that host's devices. Errors are std::runtime_error.
class Control {
 public:
  /// The fabric of RPCRDMA_STANDIN_FABRIC.
  Control();

  /// Makes a host's devices before any of its programs has run, so that they can be targets.
  void add_host(const std::string& addresses) { fabric_.add_host(addresses); }

  /// Drops every packet to or from the target, and tells nobody.
  void cut(const std::string& target);
  void restore(const std::string& target);
  void port_down(const std::string& target);
  void port_up(const std::string& target);
  void remove(const std::string& target);
  /// Brings a removed device back, as a new one.
  void plug(const std::string& target);
  /// Loses the last message of the next handshake that the target begins.
  void lose_rtu(const std::string& target);
  void refuse_zero_length_writes(const std::string& target);
  void allow_zero_length_writes(const std::string& target);

  /// Sends SIGSTOP at a moment when the process does not hold the connection manager's lock.
  void stop(pid_t process);

  /// Slow verbs are named "slow.THREAD.VERB".
  std::map<std::string, std::uint64_t> counters(const std::string& target);

 private:
  std::vector<Index> devices_of(const std::string& target);
  void announce(Index device, ibv_event_type type);

  Fabric fabric_;
};

}  // namespace rpcrdma::standin
