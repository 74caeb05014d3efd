// What every fabric must do. The cases run on the soft fabric, and on each RDMA device whose
// address is in RPCRDMA_TEST_RDMA_ADDRESS.

#include <algorithm>

#include "each_provider.hpp"

namespace rpcrdma::fabric {
namespace {

class Connecting : public FabricTest, public testing::WithParamInterface<Provider> {
 protected:
  void SetUp() override {
    if (GetParam().verbs) {
      fabric = make_verbs_fabric(*loop);
    }
    listen(GetParam().address);
  }
};

class Connected : public Connecting {
 protected:
  void SetUp() override {
    ASSERT_NO_FATAL_FAILURE(Connecting::SetUp());
    connect(client, server);
  }

  /// A Send arrives after the Writes before it, so this waits for those to land.
  void ping(Side& from, Side& to) {
    const std::size_t before = to.receive_completions.size();
    ASSERT_EQ(to.endpoint->post_receive(to.memory(Bytes(4)).local()), 0);
    from.post({make_wr(Opcode::send, {from.memory(Bytes(4)).local()})});
    ASSERT_TRUE(until([&] { return to.receive_completions.size() > before || to.fault; }));
    ASSERT_FALSE(to.fault) << to.fault->detail;
  }

  /// The access must end the connection, and move no byte either way.
  void expect_refused(Side& from, Opcode opcode, RdmaSegment target, const Memory& guarded) {
    const Bytes before = guarded.data;
    const Bytes ours = pattern(target.length, 99);
    Memory& local = from.memory(ours);
    from.post({make_wr(opcode, {local.local()}, target)});
    ASSERT_TRUE(until([&] { return from.fault.has_value(); }));
    if (!GetParam().verbs || from.endpoint->device().write_proves_path) {
      EXPECT_EQ(from.fault->reason, Reason::protocol_error) << from.fault->detail;
    }
    EXPECT_TRUE(guarded.data == before);
    // On Soft-RoCE the end of a Read's sink holds our own random mark.
    const bool is_marked = opcode == Opcode::rdma_read && GetParam().verbs &&
                           from.endpoint->device().repeats_mw_operations;
    const std::size_t kept = ours.size() - (is_marked ? std::min<std::size_t>(8, ours.size()) : 0);
    EXPECT_TRUE(std::ranges::equal(std::span(local.data).first(kept), std::span(ours).first(kept)));
  }
};

class Windows : public Connected {
 protected:
  static constexpr AccessFlags kBindable{.local_write = true, .mw_bind = true};
};

class WindowBounds : public Windows {};

TEST_P(Connecting, ExchangesPrivateDataDepthsAndAddresses) {
  const ConnectionParams request{pattern(56, 1), 16, 0};
  const ConnectionParams reply{pattern(8, 2), 0, 4};
  start_connect(client, listener->address(), request);
  ASSERT_NO_FATAL_FAILURE(take_call(server));
  const ConnectionParams asked = server.endpoint->negotiated();
  EXPECT_TRUE(asked.private_data == request.private_data);
  EXPECT_EQ(asked.ord, 16U);
  EXPECT_EQ(asked.ird, 0U);

  ASSERT_TRUE(server.endpoint->establish(reply));
  ASSERT_TRUE(until([&] { return client.established && server.established; }));
  ConnectionParams agreed = client.endpoint->negotiated();
  agreed.private_data.resize(reply.private_data.size());
  EXPECT_TRUE(agreed.private_data == reply.private_data);
  EXPECT_GE(agreed.ird, 4U);
  EXPECT_LE(agreed.ird, 16U);
  EXPECT_EQ(agreed.ord, 0U);
  EXPECT_EQ(server.endpoint->negotiated().ord, 4U);
  EXPECT_EQ(client.endpoint->peer().to_string(), listener->address().to_string());
  EXPECT_EQ(client.endpoint->local().to_string(), server.endpoint->peer().to_string());
  EXPECT_EQ(server.endpoint->local().to_string(), listener->address().to_string());
}

TEST_P(Connecting, DestroyingACallerRejectsIt) {
  start_connect(client, listener->address(), {});
  ASSERT_TRUE(until([&] { return caller != nullptr; }));
  caller.reset();
  ASSERT_TRUE(until([&] { return client.fault.has_value(); }));
  EXPECT_EQ(client.fault->reason, Reason::rejected) << client.fault->detail;
  EXPECT_FALSE(client.established);
}

TEST_P(Connecting, IsRefusedWhereNothingListens) {
  const Address vacated = listener->address();
  listener.reset();
  start_connect(client, vacated, {});
  ASSERT_TRUE(until([&] { return client.fault.has_value(); }));
  EXPECT_EQ(client.fault->reason, Reason::refused) << client.fault->detail;
  EXPECT_EQ(client.fault->number, ECONNREFUSED);
}

TEST_P(Connecting, NamesWhoMayHoldATakenPort) {
  const auto second = fabric->listen(listener->address(), {}, {});
  ASSERT_FALSE(second);
  EXPECT_EQ(second.error().reason, Reason::port_in_use) << second.error().detail;
  EXPECT_NE(second.error().detail.find("nfsd"), std::string::npos);
}

TEST_P(Connecting, CannotListenOnAnAddressThatIsNotHere) {
  const auto absent = fabric->listen(*Address::parse("203.0.113.77", 0), {}, {});
  ASSERT_FALSE(absent);
  EXPECT_EQ(absent.error().reason, Reason::no_address) << absent.error().detail;
}

TEST_P(Connecting, SurvivesAttemptsThatAreGivenUp) {
  ASSERT_TRUE(fabric->connect(listener->address(), {}));
  {
    Side abandoned;
    start_connect(abandoned, listener->address(), {});
    ASSERT_TRUE(until([&] { return caller != nullptr; }));
  }
  caller.reset();
  connect(client, server);
}

TEST_P(Connecting, RefusesStepsOutOfOrderAndCarriesOn) {
  client.adopt(*fabric->connect(listener->address(), {}));
  ASSERT_TRUE(until([&] { return client.routed; }));
  Endpoint& endpoint = *client.endpoint;
  EXPECT_EQ(endpoint.establish({}).error().number, EINVAL);
  EXPECT_EQ(endpoint.create_window().error().number, EINVAL);
  EXPECT_EQ(endpoint.open_queues(nullptr, Side::kDepths).error().number, EINVAL);
  EXPECT_EQ(endpoint.open_queues(*endpoint.create_domain(), {~0U, 1}).error().number, EINVAL);
  client.open_queues();
  EXPECT_EQ(endpoint.establish({.private_data = Bytes(600)}).error().number, EINVAL);
  EXPECT_FALSE(
      client.domain->register_memory(client.memory(Bytes(8)).data, {.remote_write = true}));
  ASSERT_TRUE(endpoint.establish({}));
  ASSERT_NO_FATAL_FAILURE(take_call(server));
  ASSERT_TRUE(server.endpoint->establish({}));
  EXPECT_TRUE(until([&] { return client.established; }));
}

TEST_P(Connected, SendsFillReceivesInOrder) {
  const std::vector<std::size_t> sizes{1, 0, 2, 3, 4, 1023, 4096, 70001, 200000};
  std::vector<Memory*> inboxes;
  for (const std::size_t size : sizes) {
    inboxes.push_back(&server.memory(Bytes(size + 8)));
    ASSERT_EQ(server.endpoint->post_receive(inboxes.back()->local()), 0);
  }
  for (const std::size_t size : sizes) {
    Memory& message = client.memory(pattern(size + 1, size));
    client.post({make_wr(Opcode::send,
                         {message.local(0, size / 3), message.local(size / 3, size - size / 3)})});
  }
  ASSERT_TRUE(completes(client));
  ASSERT_TRUE(until([&] { return server.receive_completions.size() == sizes.size(); }));
  for (std::size_t index = 0; index < sizes.size(); ++index) {
    Bytes expected = pattern(sizes[index], sizes[index]);
    expected.resize(sizes[index] + 8);
    EXPECT_EQ(server.receive_completions[index].length, sizes[index]);
    EXPECT_FALSE(server.receive_completions[index].invalidated);
    EXPECT_TRUE(inboxes[index]->data == expected) << sizes[index];
  }
}

TEST_P(Connected, WritesAndReadsMoveExactlyTheirBytes) {
  ping(client, server);
  for (const std::size_t size : {1U, 4099U, 64512U, 64513U, 1048577U}) {
    Memory& source = server.memory(pattern(size, size));
    Memory& target = client.memory(Bytes(size + 6));
    Memory& sink = server.memory(Bytes(size + 6));
    const std::size_t half = size / 2;
    server.post(
        {make_wr(Opcode::rdma_write, {source.local(0, half), source.local(half, size - half)},
                 target.remote(3, size)),
         server.endpoint->device().max_read_sge > 1
             ? make_wr(Opcode::rdma_read, {sink.local(3, half), sink.local(3 + half, size - half)},
                       target.remote(3, size))
             : make_wr(Opcode::rdma_read, {sink.local(3, size)}, target.remote(3, size))});
    ASSERT_TRUE(completes(server));
    Bytes expected(size + 6);
    std::ranges::copy(source.data, expected.begin() + 3);
    EXPECT_TRUE(target.data == expected) << size;
    EXPECT_TRUE(sink.data == expected) << size;
  }
}

TEST_P(Connected, CarriesFullQueuesBothWaysAtOnce) {
  constexpr std::size_t kPiece = 150001;
  constexpr std::size_t kPieces = 60;
  const Bytes expected = pattern(kPiece * kPieces, 5);
  std::vector<Memory*> targets;
  for (auto [from, to] : {std::pair(&client, &server), std::pair(&server, &client)}) {
    Memory& source = from->memory(expected);
    Memory& target = *targets.emplace_back(&to->memory(Bytes(expected.size())));
    for (std::size_t offset = 0; offset < expected.size(); offset += kPiece) {
      from->post({make_wr(Opcode::rdma_write, {source.local(offset, kPiece)},
                          target.remote(offset, kPiece))});
    }
  }
  ping(client, server);
  ping(server, client);
  EXPECT_TRUE(targets[0]->data == expected);
  EXPECT_TRUE(targets[1]->data == expected);
}

TEST_P(Connected, AWrBehindAReadCompletesAfterIt) {
  Memory& source = server.memory(pattern(1 << 20, 3));
  Memory& sink = client.memory(Bytes(1 << 20));
  client.post({make_wr(Opcode::rdma_read, {sink.local()}, source.remote()),
               make_wr(Opcode::rdma_write, {})});
  ASSERT_TRUE(until([&] { return client.completed > 0; }));
  EXPECT_TRUE(sink.data == source.data);
  EXPECT_TRUE(completes(client));
}

TEST_P(Connected, AFullQueueRefusesWorkAndIsUnharmed) {
  const std::vector<WorkRequest> probes(Side::kDepths.send + 3, make_wr(Opcode::rdma_write, {}));
  const PostResult outcome = client.endpoint->post(probes);
  EXPECT_EQ(outcome.posted, Side::kDepths.send);
  EXPECT_EQ(outcome.error, ENOMEM);
  client.posted = outcome.posted;
  ASSERT_TRUE(completes(client));
  ping(client, server);
}

TEST_P(Connected, RefusesADeregisteredRkey) {
  Memory& target = server.memory(Bytes(64));
  const RdmaSegment stale = target.remote();
  target.region.reset();
  expect_refused(client, Opcode::rdma_write, stale, target);
}

TEST_P(Connected, RefusesAWritePastTheEnd) {
  Memory& target = server.memory(Bytes(64));
  expect_refused(client, Opcode::rdma_write, target.remote(1, 64), target);
}

TEST_P(Connected, RefusesAReadPastTheEnd) {
  Memory& target = server.memory(Bytes(64));
  expect_refused(client, Opcode::rdma_read, target.remote(0, 65), target);
}

TEST_P(Connected, RefusesAWriteToReadOnlyMemory) {
  Memory& target = server.memory(Bytes(64), {.local_write = true, .remote_read = true});
  expect_refused(client, Opcode::rdma_write, target.remote(), target);
}

TEST_P(Connected, RefusesAReadOfWriteOnlyMemory) {
  Memory& target = server.memory(Bytes(64), {.local_write = true, .remote_write = true});
  expect_refused(client, Opcode::rdma_read, target.remote(), target);
}

TEST_P(Connected, RefusesAnRkeyOfAnotherDomain) {
  Memory& target = client.memory(Bytes(64));
  expect_refused(client, Opcode::rdma_write, target.remote(), target);
}

TEST_P(Connected, ASendTooLongForItsReceiveEndsTheConnection) {
  Memory& inbox = server.memory(Bytes(64));
  ASSERT_EQ(server.endpoint->post_receive(inbox.local(0, 32)), 0);
  client.post({make_wr(Opcode::send, {client.memory(pattern(33, 1)).local()})});
  ASSERT_TRUE(until([&] { return client.fault && server.fault; }));
  EXPECT_TRUE(server.receive_completions.empty());
  EXPECT_EQ(inbox.data[32], std::byte{0});
}

TEST_P(Connected, ACloseReachesThePeerAndSilencesUs) {
  ping(client, server);
  ASSERT_EQ(client.endpoint->post_receive(client.memory(Bytes(4)).local()), 0);
  client.endpoint->close(CloseMode::orderly);
  client.endpoint->close(CloseMode::abort);
  ASSERT_TRUE(until([&] { return server.fault.has_value(); }));
  EXPECT_EQ(server.fault->reason, Reason::peer_closed) << server.fault->detail;
  EXPECT_EQ(server.fault->number, ECONNABORTED);
  EXPECT_FALSE(client.fault);
  EXPECT_EQ(client.endpoint->peer(), listener->address());
  EXPECT_NE(client.endpoint->post({{make_wr(Opcode::rdma_write, {})}}).error, 0);
}

TEST_P(Connected, ADomainOutlivesItsEndpointAndServesTheNext) {
  Memory& target = server.memory(Bytes(64));
  server.endpoint.reset();
  ASSERT_TRUE(until([&] { return client.fault.has_value(); }));
  Side next_client;
  Side next_server;
  next_server.domain = server.domain;
  ASSERT_NO_FATAL_FAILURE(connect(next_client, next_server));
  EXPECT_TRUE(next_server.endpoint->can_use(*server.domain));
  Memory& source = next_client.memory(pattern(64, 1));
  next_client.post({make_wr(Opcode::rdma_write, {source.local()}, target.remote())});
  ping(next_client, next_server);
  EXPECT_TRUE(target.data == source.data);
}

TEST_P(Windows, AreBoundUsedAndInvalidatedRemotelyAgainAndAgain) {
  ping(client, server);
  Memory& pool = client.memory(Bytes(8192), kBindable);
  MemoryWindow window = *client.endpoint->create_window();
  RdmaSegment exposed;
  for (std::size_t round = 0; round < 3; ++round) {
    exposed = client.bind(window, pool, pool.local(round + 1, 5000), {.remote_write = true});
    ASSERT_TRUE(completes(client));
    ASSERT_EQ(client.endpoint->post_receive(client.memory(Bytes(4)).local()), 0);
    Memory& source = server.memory(pattern(5000, round));
    server.post({make_wr(Opcode::rdma_write, {source.local()}, exposed),
                 make_wr(Opcode::send_with_invalidate, {source.local(0, 4)}, exposed)});
    ASSERT_TRUE(until([&] { return client.receive_completions.size() > round; }));
    EXPECT_TRUE(client.receive_completions[round].invalidated);
    EXPECT_EQ(client.receive_completions[round].invalidated_rkey, window.rkey);
    EXPECT_TRUE(test::same_bytes(std::span(pool.data).subspan(round + 1, 5000), source.data));
  }
  expect_refused(server, Opcode::rdma_write, exposed, pool);
}

TEST_P(Windows, AreInvalidatedLocallyAndTheirOldRkeysStayInvalid) {
  Memory& pool = server.memory(pattern(4096, 1), kBindable);
  MemoryWindow window = *server.endpoint->create_window();
  const RdmaSegment old = server.bind(window, pool, pool.local(), {.remote_read = true});
  server.post({{.opcode = Opcode::local_inv, .window = window}});
  const RdmaSegment fresh = server.bind(window, pool, pool.local(), {.remote_read = true});
  ASSERT_TRUE(completes(server));
  Memory& sink = client.memory(Bytes(4096));
  client.post({make_wr(Opcode::rdma_read, {sink.local()}, fresh)});
  ASSERT_TRUE(completes(client));
  EXPECT_TRUE(sink.data == pool.data);
  expect_refused(client, Opcode::rdma_read, old, pool);
}

TEST_P(WindowBounds, HideTheRestOfTheRegion) {
  Memory& pool = server.memory(Bytes(4096), kBindable);
  MemoryWindow window = *server.endpoint->create_window();
  RdmaSegment exposed = server.bind(window, pool, pool.local(100, 100), {.remote_write = true});
  ASSERT_TRUE(completes(server));
  --exposed.offset;
  expect_refused(client, Opcode::rdma_write, exposed, pool);
}

TEST_P(Windows, WorkOnlyOnTheirOwnEndpoint) {
  Memory& pool = server.memory(Bytes(64), kBindable);
  MemoryWindow window = *server.endpoint->create_window();
  const RdmaSegment exposed = server.bind(window, pool, pool.local(), {.remote_write = true});
  ASSERT_TRUE(completes(server));
  Side other_client;
  Side other_server;
  other_server.domain = server.domain;
  ASSERT_NO_FATAL_FAILURE(connect(other_client, other_server));
  expect_refused(other_client, Opcode::rdma_write, exposed, pool);
}

TEST_P(Windows, AFailedBindIsARegistrationFault) {
  Memory& unbindable = client.memory(Bytes(64));
  MemoryWindow window = *client.endpoint->create_window();
  client.bind(window, unbindable, unbindable.local(), {.remote_write = true});
  ASSERT_TRUE(until([&] { return client.fault && server.fault; }));
  EXPECT_EQ(client.fault->reason, Reason::registration) << client.fault->detail;
  EXPECT_EQ(client.completed, 0U);
}

INSTANTIATE_TEST_SUITE_P(Fabric, Connecting, providers(), name_of);
INSTANTIATE_TEST_SUITE_P(Fabric, Connected, providers(), name_of);
INSTANTIATE_TEST_SUITE_P(Fabric, Windows, providers({"siw"}), name_of);

// Linux 6.12's rxe checks an access against the region's bounds, and not against the window's.
INSTANTIATE_TEST_SUITE_P(Fabric, WindowBounds, providers({"siw", "rdma_rxe"}), name_of);

}  // namespace
}  // namespace rpcrdma::fabric
