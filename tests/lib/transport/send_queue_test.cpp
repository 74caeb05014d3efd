#include "lib/transport/rdma/queues/send_queue.hpp"

#include "raw_peer.hpp"

namespace rpcrdma::transport {
namespace {

using fabric::Opcode;

struct WatchedChain final : WrChain {
  void on_completed() override { done = true; }
  void on_refused(const PostFailure& failure) override { ADD_FAILURE() << failure.detail; }

  bool done = false;
};

/// A send queue of 32 on one end of a connection, and plain memory on the other.
class Fragments : public RawPeerTest {
 protected:
  static constexpr std::size_t kCount = 27;
  static constexpr std::uint32_t kDepth = 32;

  void SetUp() override {
    client_host.card.profile = {.queue_depth = kDepth, .send_sge = 1, .read_sge = 1};
    pose_as_server();
    environment_.emplace(environment(client_host));
    fabric::Fabric& wire = backend.transport == Transport::rdma ? *environment_->verbs_fabric
                                                                : *environment_->soft_fabric;
    mover = std::make_unique<fabric::Side>();
    mover->adopt(*wire.connect(server_address(), {}));
    ASSERT_TRUE(run_until([&] { return mover->routed; }));
    mover->domain = *mover->endpoint->create_domain();
    ASSERT_TRUE(mover->endpoint->open_queues(mover->domain, {kDepth, 1}));
    ASSERT_TRUE(mover->endpoint->establish({.ord = 4}));
    take_connection({.ird = 4});
    ASSERT_TRUE(run_until([&] { return mover->established; }));
  }

  void TearDown() override {
    mover.reset();
    environment_.reset();
    RawPeerTest::TearDown();
  }

  /// Whole pages, but for the first and last, as a page cache would give them.
  std::vector<fabric::Sge> pages_of(fabric::Memory& memory) {
    std::vector<fabric::Sge> pages;
    for (std::size_t offset = 0; offset < memory.data.size(); offset += pages.back().length) {
      pages.push_back(memory.local(
          offset, std::min<std::size_t>(offset == 0 ? 1001 : 4096, memory.data.size() - offset)));
    }
    return pages;
  }

  std::unique_ptr<fabric::Side> mover;

 private:
  std::optional<rpc::Environment> environment_;
};

TEST_P(Fragments, TooManyFragments_27Against27MisalignedWithALimitOf32) {
  const std::size_t size = (kCount - 1) * 4096 + 500;
  fabric::Memory& source = mover->memory(fabric::pattern(size, 1));
  fabric::Memory& sink = mover->memory(fabric::Bytes(size));
  const Chunk remote = advertise(fabric::Bytes(size), kCount);
  ASSERT_EQ(pages_of(source).size(), kCount);

  MessageBuffers buffers(*mover->endpoint, mover->domain, 1024);
  Waits waits;
  SendQueue queue(scheduler(client_host), *mover->endpoint, buffers, waits, {kDepth, 4});
  for (const Opcode opcode : {Opcode::rdma_write, Opcode::rdma_read}) {
    WatchedChain chain;
    queue.plan(chain, opcode, pages_of(opcode == Opcode::rdma_write ? source : sink),
               {remote.data(), remote.size()});
    EXPECT_EQ(chain.wrs.size(), 2 * kCount - 1);
    queue.submit(chain, WrChain::Ending::none);
    ASSERT_TRUE(run_until([&] {
      if (mover->completed > 0) {
        queue.on_completed(std::exchange(mover->completed, 0));
      }
      return chain.done || mover->fault;
    }));
  }
  EXPECT_TRUE(test::same_bytes(contents(remote).bytes(), source.data));
  EXPECT_EQ(sink.data, source.data);
  EXPECT_EQ(finish(), "");
}

INSTANTIATE_TEST_SUITE_P(, Fragments, testing::ValuesIn(sim::rdma_backends()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace rpcrdma::transport
