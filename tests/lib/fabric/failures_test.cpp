// A connection, with each of the system calls and verbs that it needs failing in turn.

#include <rdma/rdma_cma.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <set>

#include "each_provider.hpp"
#include "testing/failing_call.hpp"

RPCRDMA_CAN_FAIL(int, -1, socket, (int a, int b, int c), (a, b, c))
RPCRDMA_CAN_FAIL(int, -1, setsockopt, (int a, int b, int c, const void* d, socklen_t e),
                 (a, b, c, d, e))
RPCRDMA_CAN_FAIL(int, -1, bind, (int a, const sockaddr* b, socklen_t c), (a, b, c))
RPCRDMA_CAN_FAIL(int, -1, listen, (int a, int b), (a, b))
RPCRDMA_CAN_FAIL(int, -1, connect, (int a, const sockaddr* b, socklen_t c), (a, b, c))
RPCRDMA_CAN_FAIL(int, -1, accept4, (int a, sockaddr* b, socklen_t* c, int d), (a, b, c, d))
RPCRDMA_CAN_FAIL(ssize_t, -1, send, (int a, const void* b, size_t c, int d), (a, b, c, d))
RPCRDMA_CAN_FAIL(ssize_t, -1, recv, (int a, void* b, size_t c, int d), (a, b, c, d))
RPCRDMA_CAN_FAIL(ssize_t, -1, sendmsg, (int a, const msghdr* b, int c), (a, b, c))
RPCRDMA_CAN_FAIL(ssize_t, -1, recvmsg, (int a, msghdr* b, int c), (a, b, c))

RPCRDMA_CAN_FAIL(rdma_event_channel*, nullptr, rdma_create_event_channel, (), ())
RPCRDMA_CAN_FAIL(int, -1, rdma_create_id,
                 (rdma_event_channel * a, rdma_cm_id** b, void* c, rdma_port_space d), (a, b, c, d))
RPCRDMA_CAN_FAIL(int, -1, rdma_set_option, (rdma_cm_id * a, int b, int c, void* d, size_t e),
                 (a, b, c, d, e))
RPCRDMA_CAN_FAIL(int, -1, rdma_bind_addr, (rdma_cm_id * a, sockaddr* b), (a, b))
RPCRDMA_CAN_FAIL(int, -1, rdma_listen, (rdma_cm_id * a, int b), (a, b))
RPCRDMA_CAN_FAIL(int, -1, rdma_resolve_addr, (rdma_cm_id * a, sockaddr* b, sockaddr* c, int d),
                 (a, b, c, d))
RPCRDMA_CAN_FAIL(int, -1, rdma_resolve_route, (rdma_cm_id * a, int b), (a, b))
RPCRDMA_CAN_FAIL(int, -1, rdma_connect, (rdma_cm_id * a, rdma_conn_param* b), (a, b))
RPCRDMA_CAN_FAIL(int, -1, rdma_accept, (rdma_cm_id * a, rdma_conn_param* b), (a, b))
RPCRDMA_CAN_FAIL(int, errno, ibv_query_device, (ibv_context * a, ibv_device_attr* b), (a, b))
RPCRDMA_CAN_FAIL(ibv_pd*, nullptr, ibv_alloc_pd, (ibv_context * a), (a))
RPCRDMA_CAN_FAIL(ibv_comp_channel*, nullptr, ibv_create_comp_channel, (ibv_context * a), (a))
RPCRDMA_CAN_FAIL(ibv_cq*, nullptr, ibv_create_cq,
                 (ibv_context * a, int b, void* c, ibv_comp_channel* d, int e), (a, b, c, d, e))
RPCRDMA_CAN_FAIL(int, -1, ibv_get_cq_event, (ibv_comp_channel * a, ibv_cq** b, void** c), (a, b, c))

// Only a new watch takes anything that the kernel can run out of.
extern "C" int __real_epoll_ctl(int poller, int operation, int fd, epoll_event* event);
extern "C" int __wrap_epoll_ctl(int poller, int operation, int fd, epoll_event* event) {
  const bool fails = operation == EPOLL_CTL_ADD && rpcrdma::test::FailingCall::strikes("epoll_ctl");
  return fails ? -1 : __real_epoll_ctl(poller, operation, fd, event);
}

namespace rpcrdma::fabric {
namespace {

class EachFailingCall : public FabricTest, public testing::WithParamInterface<Provider> {
 protected:
  void renew_fabric() {
    fabric = GetParam().verbs ? make_verbs_fabric(*loop) : make_soft_fabric(*loop, *network);
  }

  static Result<void, Fault> answer_or_call(Side& side) {
    auto domain = side.endpoint->create_domain();
    if (!domain) {
      return domain.error();
    }
    side.domain = *domain;
    if (auto opened = side.endpoint->open_queues(side.domain, Side::kDepths); !opened) {
      return opened;
    }
    // A device allocates the domain at its first use.
    Bytes probe(8);
    if (const auto region = side.domain->register_memory(probe, {}); !region) {
      return region.error();
    }
    EXPECT_EQ(side.endpoint->post_receive(side.memory(Bytes(8)).local()), 0);
    return side.endpoint->establish({});
  }

  /// Listens, connects and sends, and stops at the first fault that anyone hears of.
  Result<void, Fault> converse() {
    const PathOptions options{.reserved_port = true, .traffic_class = 0x68};
    Side from;
    Side to;
    std::optional<Fault> lost;
    const auto await = [&](const std::function<bool()>& done) -> Result<void, Fault> {
      EXPECT_TRUE(until([&] { return done() || from.fault || to.fault || lost; })) << "it hangs";
      const std::optional<Fault>& fault = lost ? lost : to.fault ? to.fault : from.fault;
      return done() ? Result<void, Fault>() : fault.value_or(Fault());
    };
    const auto service = fabric->listen(
        GetParam().address, options,
        {.on_connection = [&](std::unique_ptr<Endpoint> made) { to.adopt(std::move(made)); },
         .on_lost = [&](Fault fault) { lost = std::move(fault); }});
    auto outgoing = service ? fabric->connect((*service)->address(), options) : service.error();
    if (!outgoing) {
      return outgoing.error();
    }
    from.adopt(*std::move(outgoing));
    auto so_far = await([&] { return from.routed; });
    so_far = so_far ? answer_or_call(from) : so_far;
    so_far = so_far ? await([&] { return to.endpoint && !to.fault; }) : so_far;
    so_far = so_far ? answer_or_call(to) : so_far;
    so_far = so_far ? await([&] { return from.established && !from.fault; }) : so_far;
    if (!so_far) {
      return so_far;
    }
    from.post({make_wr(Opcode::send, {from.memory(pattern(8, 1)).local()})});
    so_far = await([&] { return !to.receive_completions.empty(); });
    EXPECT_TRUE(!so_far || to.memories.front()->data == pattern(8, 1));
    return so_far;
  }

  static std::ptrdiff_t open_descriptors() {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  }
};

TEST_P(EachFailingCall, IsExplainedLeaksNothingAndLeavesTheFabricUsable) {
  renew_fabric();
  ASSERT_TRUE(converse());
  const std::ptrdiff_t usual = open_descriptors();
  std::set<std::string_view> fatal;
  for (const int number : {EACCES, EINVAL}) {
    std::string_view victim = "none yet";
    for (std::size_t spared = 0; !victim.empty(); ++spared) {
      renew_fabric();
      Result<void, Fault> outcome;
      {
        test::FailingCall failing(spared, number);
        failing.cover_all_threads();
        outcome = converse();
        victim = failing.victim();
      }
      SCOPED_TRACE(testing::Message() << "call " << spared << ", " << victim << ", " << number);
      if (!outcome) {
        fatal.insert(victim);
        EXPECT_NE(outcome.error().detail, "");
        const auto next = converse();
        ASSERT_TRUE(next) << next.error().detail;
      }
    }
  }
  EXPECT_FALSE(fatal.contains(""));
  EXPECT_TRUE(fatal.contains("epoll_ctl"));
  EXPECT_TRUE(fatal.contains(GetParam().verbs ? "rdma_accept" : "connect"));
  renew_fabric();
  EXPECT_TRUE(until([&] { return open_descriptors() <= usual; }));
}

INSTANTIATE_TEST_SUITE_P(Fabric, EachFailingCall, providers(), name_of);

}  // namespace
}  // namespace rpcrdma::fabric
