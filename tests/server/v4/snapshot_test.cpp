// The NFSv4 tables, as one daemon hands them to the next.

#include "server/v4/recovery/snapshot.hpp"

#include <gtest/gtest.h>

#include "server/v4/state/transitions.hpp"
#include "server/vfs/bytes.hpp"
#include "testing/helpers.hpp"

namespace rpcrdma::server::v4::snapshot {
namespace {

using namespace std::chrono_literals;

// Written from the format by another encoder.
constexpr std::string_view kFirstVersion =
    // Version, lease, last number; a file with descriptor 0
    "000000010000005a0000000000000002000000010000000466696c6500000000000000030000000000000004"
    "000000046e616d650000000100000000"
    // Its time and size
    "00000001000000000000000e0000000f0000000000000010"
    // A client
    "000000010000000000000005000000046e6f646500000000000000060000000100000000000000093139322e"
    "302e322e31000000000002bc0000000100000001000000000000000a0000000300000001"
    // Its last CREATE_SESSION
    "0000000100000000000000000000000700000000000000080000000100000002000000000000100000001000"
    "0000040000000008000000020000000000000000000010000000100000000400000000080000000200000000"
    // A session, in which slot 1 has a reply
    "0000000100000000000000070000000000000008000000020000000000001000000010000000040000000008"
    "0000000200000000000000010000000100000009000000000000000a00000001000000046865616400000001"
    "000000040000000462756c6b"
    // Its backchannel
    "00000001400000000000000100000001000003e800000064000000010000001b0000000b"
    // An open
    "00000001000000000000000100000000000000046f70656e0000000c0000000300000000000000093139322e"
    "302e322e31000000000002bc00000001000003e800000064000000010000001b0000000000000003"
    // Its lock on bytes 10 to 19
    "000000010000000000000002000000046c6f636b0000000d0000000000000001000000000000000100000001"
    "000000000000000a000000000000001300000001"
    // A notification
    "000000010000000466696c6500000000000000050000000477616974"
    // Grace, for one more client and 30 s
    "00000001000000046c6174650000001e";

class Snapshots : public testing::Test {
 protected:
  Snapshots() {
    for (std::size_t place = 0; place < kFirstVersion.size(); place += 2) {
      bytes.push_back(
          std::byte(std::stoi(std::string(kFirstVersion.substr(place, 2)), nullptr, 16)));
    }
  }

  /// As a server begins, with these clients' records on disk.
  state::Tables started(std::initializer_list<const char*> recorded = {"node", "late"}) const {
    state::Records records;
    for (const char* owner : recorded) {
      records[owner] = {0, state::kOpens | state::kLocks, 90};
    }
    state::Tables tables;
    state::begin_grace(tables, records, now);
    return tables;
  }

  std::string refusal(state::Tables& tables) const {
    const Result<Snapshot> parsed = parse(bytes);
    const Result<void> restored = parsed ? restore(tables, *parsed, now) : parsed.error();
    return restored ? "" : restored.error().message;
  }

  std::vector<std::byte> bytes;
  const TimePoint now{1h};
};

TEST_F(Snapshots, Version1NeverChanges) {
  state::Tables tables = started();
  ASSERT_EQ(refusal(tables), "");
  Snapshot again = take(tables, now + 1ms);
  again.files.at(0).descriptor = 0;
  again.files.at(0).contents = {{14, 15}, 16};
  EXPECT_TRUE(test::same_bytes(nfs::encode(again).stream.bytes(), bytes));
}

TEST_F(Snapshots, SlotsStateidsAndLocksMeanWhatTheyDid) {
  state::Tables tables = started();
  ASSERT_EQ(refusal(tables), "");
  const auto arrive = [&](std::uint32_t sequence) {
    return state::acquire_slot(
        tables, {.arguments = {.slot = {{7, 8}, sequence, 1}}, .fingerprint = 10, .now = now});
  };
  const state::SequenceOutcome resent = arrive(9);
  EXPECT_EQ(resent.kind, state::SequenceOutcome::Kind::answered);
  EXPECT_EQ(storage::as_text(resent.reply.value().bulk.at(0).data.bytes()), "bulk");
  EXPECT_EQ(resent.results.status_flags, wire::kSeqCbPathDownSession);
  EXPECT_EQ(arrive(10).kind, state::SequenceOutcome::Kind::fresh);
  EXPECT_TRUE(state::find_stateid(tables, 5, {12, {1, 5}}, "file"));
  EXPECT_TRUE(state::find_stateid(tables, 5, {13, {2, 5}}, "file"));
  EXPECT_TRUE(state::find_conflict(tables, "file", {5, "other"}, {{19, 19}}));
  EXPECT_FALSE(state::find_conflict(tables, "file", {5, "other"}, {{20, 20}}));

  tables.files.at("file").waiters[{5, "other"}] = {};
  const Client client = take(tables, now).clients.at(0);
  EXPECT_FALSE(client.sessions.at(0).slots.at(0).reply) << "a call that never ended";
  EXPECT_EQ(client.notifications.back().lock_owner.name, "other");
}

TEST_F(Snapshots, GraceGoesOnOnlyForThoseWhomTheLastServerAwaited) {
  state::Tables in_grace = started();
  ASSERT_EQ(refusal(in_grace), "");
  EXPECT_EQ(in_grace.awaited.size(), 1U);
  EXPECT_EQ(in_grace.grace_ends, now + 30s);

  state::Tables tables = started({"stranger"});
  ASSERT_EQ(refusal(tables), "");
  EXPECT_FALSE(state::in_grace(tables));
  EXPECT_TRUE(tables.deferred.log.empty());
  EXPECT_EQ(tables.records,
            (state::Records{{"node", {0, state::kOpens | state::kLocks, 90, "192.0.2.1", 6}}}));
}

TEST_F(Snapshots, OneOfALaterReleaseOrALongerLeaseIsRefused) {
  state::Tables tables = started();
  tables.lease_time = 89s;
  EXPECT_EQ(refusal(tables), "is of clients that count on a longer lease");
  bytes[3] = std::byte{kVersion + 1};
  EXPECT_EQ(refusal(tables), "is from a later release");
}

TEST_F(Snapshots, OneWhoseStateNumbersCouldWrapRoundIsDamaged) {
  std::fill_n(bytes.begin() + 8, 8, std::byte{0xff});
  state::Tables tables = started();
  EXPECT_EQ(refusal(tables), "is damaged");
}

TEST_F(Snapshots, WhateverTheBytesTheTablesAreSoundOrUntouched) {
  for (std::size_t bit = 0; bit < bytes.size() * 8; ++bit) {
    bytes[bit / 8] ^= std::byte(1 << bit % 8);
    state::Tables tables = started();
    if (refusal(tables).empty()) {
      state::drop_client(tables, tables.clients.begin()->second);
    } else {
      ASSERT_EQ(tables.awaited.size(), 2U) << bit;
    }
    ASSERT_EQ(tables.bytes + tables.lock_owners + tables.files.size() + tables.sessions.size(), 0U)
        << bit;
    bytes[bit / 8] ^= std::byte(1 << bit % 8);
  }
}

}  // namespace
}  // namespace rpcrdma::server::v4::snapshot
