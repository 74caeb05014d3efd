// The stand-in's own strictness and controls, where the fabric's conformance tests do not reach.

#include <gtest/gtest.h>
#include <sys/wait.h>

#include <csignal>

#include "raw_link.hpp"
#include "standin/fabric/control.hpp"

namespace rpcrdma::standin {
namespace {

constexpr const char* kHost = "192.0.2.1";

class Standin : public testing::Test {
 protected:
  void connect(const RawOptions& active = {}, const RawOptions& passive = {}) {
    listener.listen(address);
    client.emplace(begin_connecting(address, active));
    server.emplace(take_request(listener, passive));
    server->start();
    server->offer(::rdma_accept);
    client->finish_connecting();
  }

  /// Skips the events of other cases, which share the device.
  void await_async(ibv_event_type type) const {
    ibv_async_event event{};
    do {
      ASSERT_EQ(::ibv_get_async_event(client->pd->context, &event), 0);
      ::ibv_ack_async_event(&event);
    } while (event.event_type != type);
  }

  ibv_wc_status status_of(ibv_wr_opcode opcode, ibv_sge local) const {
    EXPECT_EQ(client->post(opcode, local), 0);
    return client->await_completion().status;
  }

  /// Connects to a child, which then stops itself with one receive posted and its memory set to 7.
  pid_t connect_to_stopped_child() {
    const pid_t child = ::fork();
    if (child == 0) {
      const RawId own;
      own.listen(address, 1);
      ::raise(SIGSTOP);
      RawEnd end = take_request(own, {});
      std::ranges::fill(end.memory, 7);
      end.receive(end.entry(0, 8));
      end.start();
      end.offer(::rdma_accept);
      ::raise(SIGSTOP);
      std::_Exit(0);
    }
    ::waitpid(child, nullptr, WUNTRACED);
    client.emplace(begin_connecting(address, {}));
    ::kill(child, SIGCONT);
    client->finish_connecting();
    ::waitpid(child, nullptr, WUNTRACED);
    return child;
  }

  SocketAddress address{*Ip::parse(kHost), 20049};
  Control control;
  RawId listener;
  std::optional<RawEnd> client;
  std::optional<RawEnd> server;
};

TEST_F(Standin, ABadLkeyFailsItsWorkAndPoisonsTheCompletion) {
  connect();
  ASSERT_EQ(client->post(IBV_WR_SEND, client->entry(0, 8, server->mr->lkey), 0), 0);
  const ibv_wc wc = client->await_completion();
  EXPECT_EQ(wc.status, IBV_WC_LOC_PROT_ERR);
  EXPECT_EQ(wc.qp_num, client->qp->qp_num);
  EXPECT_EQ(wc.byte_len, 0xa5a5a5a5);
  EXPECT_EQ(status_of(IBV_WR_RDMA_WRITE, client->entry(0, 8)), IBV_WC_WR_FLUSH_ERR);
}

TEST_F(Standin, UnsignalledWorkHoldsItsSlotUntilALaterCompletionIsPolled) {
  connect({.depth = 2});
  const ibv_sge data = client->entry(0, 8);
  ASSERT_EQ(client->post(IBV_WR_RDMA_WRITE, data, 0), 0);
  ASSERT_EQ(client->post(IBV_WR_RDMA_WRITE, data), 0);
  EXPECT_EQ(client->post(IBV_WR_RDMA_WRITE, data), ENOMEM);
  EXPECT_EQ(client->await_completion().status, IBV_WC_SUCCESS);
  EXPECT_EQ(client->post(IBV_WR_RDMA_WRITE, data, 0), 0);
  EXPECT_EQ(client->post(IBV_WR_RDMA_WRITE, data, 0), 0);
}

TEST_F(Standin, ASendWithNoReceiveFails) {
  connect();
  EXPECT_EQ(status_of(IBV_WR_SEND, client->entry(0, 8)), IBV_WC_RNR_RETRY_EXC_ERR);
}

TEST_F(Standin, SendsWaitInOrderForASharedReceiveQueue) {
  connect({}, {.shared_receives = true, .rnr_retry_count = 7});
  for (std::uint8_t value = 1; value <= 3; ++value) {
    client->memory[0] = value;
    ASSERT_EQ(client->post(IBV_WR_SEND, client->entry(0, 1), IBV_SEND_INLINE), 0);
  }
  for (std::uint8_t value = 1; value <= 3; ++value) {
    ASSERT_EQ(server->receive(server->entry(0, 8), value), 0);
    EXPECT_EQ(server->await_completion().wr_id, value);
    EXPECT_EQ(server->memory[0], value);
  }
}

TEST_F(Standin, ARegionCannotBeInvalidated) {
  connect();
  ASSERT_EQ(server->receive(server->entry(0, 8)), 0);
  EXPECT_EQ(status_of(IBV_WR_SEND_WITH_INV, client->entry(0, 8)), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(server->await_completion().status, IBV_WC_WR_FLUSH_ERR);
}

TEST_F(Standin, AnOverrunIsFatal) {
  connect({}, {.cq_entries = 1});
  for (int count = 0; count < 2; ++count) {
    ASSERT_EQ(server->receive(server->entry(0, 8)), 0);
    ASSERT_EQ(status_of(IBV_WR_SEND, client->entry(0, 8)), IBV_WC_SUCCESS);
  }
  ibv_wc wc{};
  ASSERT_LT(::ibv_poll_cq(server->cq.get(), 1, &wc), 0);
  await_async(IBV_EVENT_CQ_ERR);
}

TEST_F(Standin, WhatIsInUseCannotBeDestroyed) {
  connect({.shared_receives = true});
  EXPECT_EQ(::ibv_dealloc_pd(client->pd.get()), EBUSY);
  EXPECT_EQ(::ibv_destroy_cq(client->cq.get()), EBUSY);
  EXPECT_EQ(::ibv_destroy_srq(client->srq.get()), EBUSY);
}

TEST_F(Standin, AnAbandonedRequestHasNoAttributes) {
  listener.listen(address);
  client.emplace(begin_connecting(address, {}));
  server.emplace(take_request(listener, {}));
  client.reset();
  EXPECT_THROW(server->start(), std::system_error);
  EXPECT_EQ(server->id.await(RDMA_CM_EVENT_REJECTED).status, 4);
}

TEST_F(Standin, WorkWaitsOutAShortCut) {
  connect({.ack_timeout = 0});
  control.cut(kHost);
  client->memory[0] = 1;
  ASSERT_EQ(client->post(IBV_WR_RDMA_WRITE, client->entry(0, 1)), 0);
  EXPECT_EQ(server->memory[0], 0);
  control.restore(kHost);
  EXPECT_EQ(client->await_completion().status, IBV_WC_SUCCESS);
  EXPECT_EQ(server->memory[0], 1);
}

TEST_F(Standin, APortThatStaysDownExhaustsTheRetries) {
  connect({.ack_timeout = 4});
  control.port_down(kHost);
  await_async(IBV_EVENT_PORT_ERR);
  EXPECT_EQ(status_of(IBV_WR_RDMA_WRITE, client->entry(0, 1)), IBV_WC_RETRY_EXC_ERR);
  control.port_up(kHost);
  await_async(IBV_EVENT_PORT_ACTIVE);
}

TEST_F(Standin, AfterALostRtuTheAcceptorMustNotify) {
  control.add_host(kHost);
  control.lose_rtu(kHost);
  connect();
  EXPECT_EQ(::rdma_notify(server->id.get(), IBV_EVENT_COMM_EST), 0);
  server->id.await(RDMA_CM_EVENT_ESTABLISHED);
}

TEST_F(Standin, AHostCanRefuseZeroLengthWrites) {
  connect();
  const std::uint64_t before = control.counters(kHost)["zero_length_writes"];
  EXPECT_EQ(status_of(IBV_WR_RDMA_WRITE, client->entry(0, 0)), IBV_WC_SUCCESS);
  control.refuse_zero_length_writes(kHost);
  EXPECT_EQ(status_of(IBV_WR_RDMA_WRITE, client->entry(0, 0)), IBV_WC_REM_ACCESS_ERR);
  control.allow_zero_length_writes(kHost);
  EXPECT_EQ(control.counters(kHost)["zero_length_writes"], before + 2);
}

TEST_F(Standin, AStoppedProcessStillAnswersAndAKilledOneDisconnects) {
  const pid_t child = connect_to_stopped_child();
  EXPECT_EQ(status_of(IBV_WR_SEND, client->entry(0, 8)), IBV_WC_SUCCESS);
  EXPECT_EQ(status_of(IBV_WR_RDMA_WRITE, client->entry(0, 1)), IBV_WC_SUCCESS);
  EXPECT_EQ(status_of(IBV_WR_RDMA_READ, client->entry(8, 2)), IBV_WC_SUCCESS);
  EXPECT_EQ(client->memory[8], 0);
  EXPECT_EQ(client->memory[9], 7);
  const RawEnd queued = begin_connecting(address, {});
  EXPECT_EQ(begin_connecting(address, {}).id.await(RDMA_CM_EVENT_REJECTED).status, 28);

  ::kill(child, SIGKILL);
  ::waitpid(child, nullptr, 0);
  client->id.await(RDMA_CM_EVENT_DISCONNECTED);
  queued.id.await(RDMA_CM_EVENT_REJECTED);
  listener.listen(address);
}

TEST_F(Standin, ARemovedDeviceFailsReleasesUnlessToldOtherwise) {
  connect();
  control.remove(kHost);
  client->id.await(RDMA_CM_EVENT_DEVICE_REMOVAL);
  await_async(IBV_EVENT_DEVICE_FATAL);
  EXPECT_FALSE(std::filesystem::exists(client->pd->context->device->dev_path));
  ::unsetenv("RDMAV_ALLOW_DISASSOC_DESTROY");
  EXPECT_EQ(::ibv_destroy_qp(client->qp.get()), EIO);
  ::setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1", 1);
  client.reset();
  server.reset();
  EXPECT_EQ(control.counters(kHost)["pinned_bytes"], 0U);

  control.plug(kHost);
  listener = RawId();
  connect();
  EXPECT_EQ(status_of(IBV_WR_RDMA_WRITE, client->entry(0, 1)), IBV_WC_SUCCESS);
}

}  // namespace
}  // namespace rpcrdma::standin
