// A mount's version 4 session through seeded faults. --gtest_random_seed=N begins with seed N.

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <array>

#include "../client/v4/server.hpp"
#include "client/connect/connect.hpp"
#include "lib/rpc/server/server_core.hpp"
#include "testing/helpers.hpp"
#include "world/host.hpp"
#include "world/simulated_client.hpp"

namespace rpcrdma::sim {
namespace {

using namespace std::chrono_literals;
using client::Async;
using nfs::v4::Opcode;

constexpr std::uint64_t kSeeds = 150;
constexpr std::size_t kWorkers = 4;
constexpr std::size_t kRounds = 4;

/// Workers remove files and read `a`. In some seeds every reply with the data of `b` breaks its
/// connection, as on a path with a wrong MTU.
class SessionRun {
 public:
  explicit SessionRun(std::uint64_t seed) : cluster_(seed) {
    using enum Transport;
    const Transport transport = random_.pick(std::array{rdma, softrdma, tcp});
    cluster_.latency = random_.pick(std::array<Duration, 3>{10us, 2ms, 30ms});
    script_.slots = random_.between(1, 4);
    script_.on_run = [this](Opcode opcode, const std::string& file) {
      if (opcode == Opcode::read && file == "b") {
        server_host_.machine.reset_connections();
      }
    };
    server_->serve(script_.program());
    EXPECT_TRUE(server_->listen({transport, "0.0.0.0", default_port(transport)}));
    settings_.transport = transport;
    settings_.rpc.logger = log_;
    settings_.versions = {client::NfsVersion::v4_2};
  }

  ~SessionRun() {
    if (remote_.protocol) {
      remote_.protocol->shut_down();
      world_.run_for(1s);
    }
    remote_ = {};
    rpc::ServerCore::dispose(std::move(server_));
    world_.run_for(1min);
  }

  void run() {
    tasks_.spawn(mount());
    await_tasks();
    ASSERT_TRUE(remote_.protocol);
    for (std::size_t worker = 0; worker < kWorkers; ++worker) {
      tasks_.spawn(work(worker));
    }
    if (random_.chance(40)) {
      tasks_.spawn(read_the_undeliverable());
    }
    for (std::uint32_t faults = random_.between(0, 5); faults > 0; --faults) {
      world_.after(random_.up_to(40 * cluster_.latency), [this] { strike(); });
    }
    await_tasks();
    EXPECT_EQ(script_.files, (std::set<std::string>{"a", "b"}));
    EXPECT_EQ(world_.violations(), std::vector<std::string>());
  }

 private:
  void await_tasks() {
    if (!world_.run_until([this] { return tasks_.empty(); }, 1h)) {
      ADD_FAILURE() << "a call never ends\n" << log_->transcript().substr(0, 4000);
      std::abort();  // Its coroutine cannot be destroyed.
    }
  }

  Async<void> mount() {
    const client::RpcEnvironment network{client_host_.process,
                                         [this](const Url& url, auto options) {
                                           return std::make_unique<SimulatedClient>(
                                               client_host_.environment(), url, std::move(options));
                                         }};
    Result<client::RemoteExport> connected_export =
        co_await client::connect_export(network, settings_);
    if (connected_export) {
      remote_ = std::move(*connected_export);
    }
  }

  Async<void> work(std::size_t worker) {
    const client::FileHandle directory = "data";
    const client::FileHandle file = "a";
    for (std::size_t round = 0; round < kRounds; ++round) {
      const std::string name = fmt::format("{}-{}", worker, round);
      script_.files.insert(name);
      const auto removed =
          co_await remote_.protocol->directory_ops().remove(me_, directory, name, false);
      // This server keeps no reply across a restart, so the caller is told that it may have run.
      EXPECT_TRUE(removed || (has_restarted_ && removed.error().retransmitted &&
                              removed.error().number == ENOENT))
          << "errno " << removed.error().number << '\n'
          << log_->transcript();
      const auto piece = co_await remote_.protocol->data_ops().read(me_, file, 0, 8192);
      EXPECT_TRUE(piece) << "an innocent call failed\n" << log_->transcript();
    }
  }

  Async<void> read_the_undeliverable() {
    const client::FileHandle file = "b";
    const auto piece = co_await remote_.protocol->data_ops().read(me_, file, 0, 8192);
    EXPECT_EQ(piece ? 0 : piece.error().number, EIO);
    EXPECT_FALSE(log_->records("inline_reads").empty()) << "no smaller form was tried";
    EXPECT_FALSE(log_->records("call_failed").empty());
  }

  void strike() {
    Host& host = random_.chance(50) ? server_host_ : client_host_;
    const Duration length = random_.any_scale(40s);
    switch (random_.between(0, 4)) {
      case 0:
        return host.machine.reset_connections();
      case 1:
        return host.machine.sever_connections();
      case 2:
        host.machine.unplugged = true;
        return world_.after(length, [&host] { host.machine.unplugged = false; });
      case 3:
        host.process.freeze();
        return world_.after(length, [&host] { host.process.thaw(); });
      default:
        has_restarted_ = true;
        script_.restart(false);
        return server_host_.machine.reset_connections();
    }
  }

  Cluster cluster_;
  World& world_ = cluster_.world;
  Random& random_ = world_.random();
  Host server_host_{cluster_, "server"};
  Host client_host_{cluster_, "client"};
  client::V4Script script_;
  std::unique_ptr<rpc::ServerCore> server_ =
      std::make_unique<rpc::ServerCore>(server_host_.environment(), ServerOptions());
  std::shared_ptr<test::RecordingLogger> log_ = std::make_shared<test::RecordingLogger>();
  client::ConnectSettings settings_{.host = "server", .path = "/data"};
  client::RemoteExport remote_;
  client::TaskGroup tasks_{client_host_.process};
  const client::Caller me_{};
  bool has_restarted_ = false;
};

TEST(Sessions, EveryCallEndsAndOnlyAnUndeliverableOneFails) {
  const auto first = static_cast<std::uint64_t>(GTEST_FLAG_GET(random_seed));
  for (std::uint64_t seed = first; seed < first + kSeeds && !HasFailure(); ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    SessionRun(seed).run();
  }
}

}  // namespace
}  // namespace rpcrdma::sim
