#pragma once

// A server, its clients and a card for each side, for tests that run alike in the simulator, on
// this machine's sockets and on real verbs.

#include <deque>
#include <memory>
#include <optional>
#include <ostream>

#include "lib/rpc/client/client_core.hpp"
#include "lib/rpc/server/server_core.hpp"
#include "testing/helpers.hpp"
#include "world/host.hpp"
#include "world/test_program.hpp"

namespace rpcrdma::sim {

struct TestBackend {
  Transport transport = Transport::rdma;
  std::string address;  ///< Of this machine. Empty in the simulator.
};

std::ostream& operator<<(std::ostream& out, const TestBackend& backend);

/// The simulator, `softrdma` on loopback, and the device of RPCRDMA_TEST_RDMA_ADDRESS if it is set.
std::vector<TestBackend> rdma_backends();

std::vector<TestBackend> simulated_backends();

class Testbed {
 public:
  struct CallResult {
    TestCall test_call;
    CallId id = 0;
    bool ended = false;
    bool resent = false;
    std::optional<Error> error;
  };

  explicit Testbed(TestBackend where, std::uint64_t seed = 1);
  Testbed(const Testbed&) = delete;
  Testbed& operator=(const Testbed&) = delete;
  ~Testbed();

  rpc::Environment environment(Host& host);
  Scheduler& scheduler(Host& host);
  [[nodiscard]] bool run_until(const std::function<bool()>& done,
                               Duration timeout = std::chrono::minutes(3));

  /// The first start picks the port, which `url` then has. Only a simulated server may have
  /// several threads.
  void start_server(ServerOptions options = {});
  void kill_server();
  rpc::ClientCore& add_client(ClientOptions options = {});
  void destroy_clients();

  /// Gives the test call its id, and sends it. `adjust` may change the Call first.
  CallResult& send(rpc::ClientCore& client, TestCall test_call,
                   const std::function<void(Call&)>& adjust = {});

  /// Runs until every call has ended. Returns what went wrong, or "": a hang, a wrong byte, a
  /// broken rule or, unless `errors_expected`, a call that failed.
  std::string finish(bool errors_expected = false);

  /// Waits until neither side has a call, a queue or memory in use.
  [[nodiscard]] bool comes_to_rest();

  TestBackend backend;
  Cluster cluster;
  Host server_host{cluster, "server"};
  Host client_host{cluster, "client"};
  std::unique_ptr<EventLoop> loop;  ///< Null in the simulator.
  transport::Tuning tuning;
  Url url;
  std::shared_ptr<test::RecordingLogger> server_log = std::make_shared<test::RecordingLogger>();
  std::shared_ptr<test::RecordingLogger> client_log = std::make_shared<test::RecordingLogger>();
  std::unique_ptr<TestService> service;
  std::unique_ptr<rpc::ServerCore> server;
  std::deque<CallResult> outcomes;

 private:
  std::vector<std::unique_ptr<rpc::ClientCore>> clients_;
  std::size_t unended_ = 0;
  std::vector<std::string> violations_;
};

/// No call is in flight, nothing is queued, and no memory is in use.
bool is_at_rest(const std::vector<ConnectionStatus>& connections, const MemoryStatus& memory);

/// How often work has had to wait for that shortage.
std::uint64_t waits_for(const ConnectionStatus& connection, std::string_view shortage);

}  // namespace rpcrdma::sim
