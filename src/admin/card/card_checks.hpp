// src/admin/card tests an RDMA card through the library's public interface: every verb that the
// product posts, idling, reconnects and speed. It runs on the caller's thread, which it blocks, and
// its own server has a second one. It may call admin/doctor, admin/bench and admin/probe.
#pragma once

#include <chrono>
#include <string_view>

#include "admin/doctor/connect_checks.hpp"
#include "admin/doctor/run_checks.hpp"

namespace rpcrdma::diagnosis {

struct CardTest {
  /// A server, or with `loopback` the local address on which to start one, with port 0.
  Url url;
  bool loopback = true;

  /// A fault with memory windows could crash this kernel, so they are used only if `client` names
  /// them.
  bool windows_are_unsafe = false;

  SyncClientOptions client;
  Duration idle_time = kIdleTime;
  Duration measuring_time = std::chrono::milliseconds(500);
};

/// Goes on after a failure, unless there is no connection. `on_start` hears of each check before it
/// begins, so that a check that never ends can be named.
void run_card_checks(LoopRunner& runner, const CardTest& test,
                     const Function<void(std::string_view check)>& on_start,
                     const OnFinding& on_finding);

}  // namespace rpcrdma::diagnosis
