#pragma once

// What one seed builds: a server, its clients, and the settings and cards that they have.

#include <deque>
#include <memory>
#include <set>
#include <vector>

#include "lib/rpc/client/client_core.hpp"
#include "lib/rpc/server/server_core.hpp"
#include "world/host.hpp"
#include "world/test_program.hpp"

namespace rpcrdma::sim {

/// Small, so that a few calls of a few pages reach every shortage.
inline constexpr std::size_t kSlabSize = 32 * 1024;

/// Records a violation for any protocol error, which no correct peer can cause, and prints every
/// record if asked to.
class CheckingLogger final : public Logger {
 public:
  CheckingLogger(World& world, std::string name, bool verbose)
      : world_(world), name_(std::move(name)), verbose_(verbose) {}
  void write(LogRecord record) override;

 private:
  World& world_;
  std::string name_;
  bool verbose_;
};

class Scenario {
 public:
  struct ClientNode {
    Host host;
    std::unique_ptr<rpc::ClientCore> core;
  };

  Scenario(std::uint64_t seed, std::size_t server_loops, bool verbose);

  World& world() { return cluster.world; }
  Random& random() { return cluster.world.random(); }
  void note(const std::string& event);

  void start_server();
  void kill_server();

  /// What the server recorded for its successor is gone, as after a power cut.
  void lose_records();

  /// Ends everything, and reports what was left behind or overstepped.
  void tear_down();

  Cluster cluster;
  Url url;
  transport::Tuning tuning;
  Host server_host;
  std::deque<ClientNode> callers;
  std::unique_ptr<rpc::ServerCore> server;
  std::function<void(const TestCall&)> on_call_start;

  /// Clients have several paths, and the server listens on `tcp` too.
  bool has_several_paths = false;

  /// A card has refused something for longer than a call can be asked to wait.
  bool calls_may_fail_alone = false;

 private:
  void choose_conditions();
  void add_caller(const std::string& name);
  void choose_paths(ClientOptions& options);
  void take_over_replies();
  void audit(const Host& host);

  bool verbose_;
  std::size_t server_loops_;
  std::size_t server_budget_ = 0;  ///< For each loop.
  std::unique_ptr<TestService> service_;

  bool hands_over_ = false;
  std::vector<std::vector<std::byte>> records_;  ///< By slot.
  std::set<std::uint32_t> recorded_calls_;
};

}  // namespace rpcrdma::sim
