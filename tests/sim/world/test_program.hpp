#pragma once

// An RPC program that checks every byte in both directions, and counts how often each call runs.

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <string>
#include <vector>

#include "rpcrdma/program.hpp"

namespace rpcrdma::sim {

/// One call. Its bytes, out and back, follow from its id.
struct TestCall {
  static constexpr std::uint32_t kProgram = 0x20000123;
  static constexpr std::uint32_t kVersion = 1;

  Call to_call() const;
  bool is_answered_by(const Message& results) const;

  std::uint32_t id = 0;
  std::uint32_t stream_out = 0;
  std::uint32_t bulk_out = 0;
  std::uint32_t stream_back = 0;
  std::uint32_t bulk_back = 0;
  Duration takes{};
  bool run_once = false;
  bool in_place = true;  ///< The server builds its bulk result in Request::bulk_buffer.
};

/// The server's side, for the life of one server. Calls that are running when it ends are never
/// answered.
class TestService {
 public:
  explicit TestService(Scheduler& scheduler) : scheduler_(scheduler) {}

  Program program();

  std::function<void(const TestCall&)> on_start;
  std::function<void(const TestCall&)> on_answer;
  std::map<std::uint32_t, int> runs;  ///< By id.
  std::vector<std::string> violations;

 private:
  void start(Request request);
  void finish(const TestCall& test_call, Request request);

  Scheduler& scheduler_;
  std::list<Timer> running_;
};

}  // namespace rpcrdma::sim
