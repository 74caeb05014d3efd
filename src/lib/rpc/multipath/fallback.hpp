#pragma once

// Decides when calls leave RDMA for the standby paths on TCP, and when they return.
//
//     off --RDMA fails--> opening --a standby opens--> on --an RDMA path is trusted--> off
//                            |                          ^
//                            +--it too was down--> second_look
//
// When the server itself was down, the transport that is first to find it again proves nothing
// about the other. So RDMA then gets a second look before calls move to TCP.

#include <cstdint>
#include <span>
#include <vector>

#include "lib/rpc/multipath/path.hpp"

namespace rpcrdma::rpc {

class Fallback {
 public:
  /// How long RDMA may take to open, or to reopen after a plain close.
  static constexpr Duration kGrace = std::chrono::milliseconds(1500);

  Fallback(Path::Context context, std::vector<Path*> preferred, std::vector<Path*> standbys);

  bool is_on() const { return state_ == State::on; }
  std::uint64_t count() const { return count_; }

  /// The client is in use.
  void need();

  /// Opens the standbys now.
  void open_standbys();
  void on_standby_connected(bool after_outage) { was_down_too_ = after_outage; }

  /// Looks at the paths again. Call it whenever one has changed.
  void review();
  void shut_down();

 private:
  enum class State : std::uint8_t { off, opening, second_look, on };

  void take_second_look();
  void begin(const Path& standby);
  void end(const Path& trusted);
  void close_standbys();

  Path::Context context_;
  std::vector<Path*> preferred_;
  std::vector<Path*> standbys_;
  State state_ = State::off;
  bool was_down_too_ = false;
  TimePoint opening_since_;
  std::uint64_t count_ = 0;
  Timer step_;
  Timer closing_;
};

}  // namespace rpcrdma::rpc
