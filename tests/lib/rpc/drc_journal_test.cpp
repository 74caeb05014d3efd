// Replies that outlive their server.

#include "lib/rpc/drc/drc_journal.hpp"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <deque>

#include "lib/rpc/drc/drc_record.hpp"
#include "rpcrdma/client.hpp"
#include "testing/helpers.hpp"

namespace rpcrdma::rpc {
namespace {

using namespace std::chrono_literals;

Buffer buffer_of(std::string_view text) { return Buffer::copy_of(std::as_bytes(std::span(text))); }

DrcRecord sample_record(const char* host) {
  const DecodedCall call{.xid = 5,
                         .program = 100003,
                         .version = 3,
                         .procedure = 12,
                         .credentials = Credentials{1000, 100},
                         .arguments = {buffer_of("name")}};
  DrcRecord record{2, TimePoint(3s), 4, DrcKey::of(*Address::parse(host, 700), call)};
  record.reply.stream = buffer_of("head");
  record.reply.bulk.push_back({4, buffer_of("bulky")});
  return record;
}

// The expected bytes were worked out from the format with another implementation of the CRC.
TEST(DrcRecord, Version1NeverChanges) {
  EXPECT_EQ(
      fmt::format("{:02x}", fmt::join(encode_record(sample_record("192.0.2.1")).bytes(), "")),
      "00000001000000000000000200000000b2d05e00000000000000000400000005000186a300000003000000"
      "0c00000004ceac7c036b0f03d000000004c0000201000000000000000468656164000000010000000400000"
      "00562756c6b79000000b08f67c7fc4298d7");
}

TEST(DrcRecord, ComesBackWholeOrNotAtAll) {
  for (const char* host : {"192.0.2.1", "2001:db8::1", "fe80::1%1"}) {
    const Buffer bytes = encode_record(sample_record(host));
    const DrcRecord decoded = decode_record(bytes.bytes()).value();
    EXPECT_EQ(decoded.key, sample_record(host).key);
    EXPECT_TRUE(test::same_bytes(encode_record(decoded).bytes(), bytes.bytes()));
    for (std::size_t bit = 0; bit < bytes.size() * 8; ++bit) {
      ASSERT_FALSE(decode_record(bytes.bytes().first(bit / 8)));
      bytes.data()[bit / 8] ^= std::byte(1 << bit % 8);
      ASSERT_FALSE(decode_record(bytes.bytes())) << bit;
      bytes.data()[bit / 8] ^= std::byte(1 << bit % 8);
    }
  }
}

/// What a file would hold.
struct RecordStore {
  ReplyRecorder recorder() {
    return [this](std::size_t slot, std::span<const std::byte> record) {
      slots.resize(std::max(slots.size(), slot + 1));
      slots[slot].assign(record.begin(), record.end());
    };
  }
  std::vector<std::span<const std::byte>> records() const { return {slots.begin(), slots.end()}; }

  std::vector<std::vector<std::byte>> slots;
};

/// The cache and journal of one server.
struct JournalingServer {
  explicit JournalingServer(RecordStore& store, TimePoint start = {})
      : journal(store.recorder()), outcome(journal.restore(store.records(), cache, start)) {}

  static DrcKey key(Xid xid) { return {.xid = xid, .host = *Address::parse("192.0.2.1", 0)}; }

  void answer(Xid xid, ConnectionId connection, TimePoint now = {}) {
    const Message reply{test::patterned(8, xid)};
    const Drc::Index slot = cache.begin(key(xid), {connection}, now).index.value();
    journal.record(slot, key(xid), reply, connection, now);
    cache.insert(key(xid), reply, connection, now, slot);
  }

  bool knows(Xid xid, TimePoint now = {}) {
    const std::optional<Message> reply = cache.begin(key(xid), {99}, now).reply;
    return reply && test::same_bytes(reply->stream.bytes(), test::patterned(8, xid).bytes());
  }

  Drc cache{{.entries = 100, .most_per_connection = 80, .safe_per_connection = 10}};
  DrcJournal journal;
  RestoredReplies outcome;
};

TEST(DrcJournal, KeepsTheReplyOfACutOffClientThroughManyRestartsInBoundedRoom) {
  RecordStore store;
  JournalingServer(store).answer(0, 1);
  Xid xid = 0;
  for (int restarts = 0; restarts < 5; ++restarts) {
    JournalingServer instance(store);
    for (int calls = 0; calls < 333; ++calls) {
      instance.answer(++xid, 1);
    }
  }
  EXPECT_LE(store.slots.size(), 101U);
  JournalingServer last(store);
  EXPECT_TRUE(last.knows(0));
  EXPECT_TRUE(last.knows(xid));
  EXPECT_FALSE(last.knows(1));
}

TEST(DrcJournal, TrustsNoRecordThatIsDamagedTooOldOrFromTheFuture) {
  RecordStore store;
  JournalingServer first(store);
  for (const Xid hour : {0, 10, 11, 40}) {
    first.answer(hour, 1, TimePoint(hour * 1h));
  }
  store.slots[2][40] ^= std::byte{1};
  store.slots.emplace_back();
  const TimePoint now(25h);
  JournalingServer second(store, now);
  EXPECT_EQ(second.outcome.restored, 1U);
  EXPECT_EQ(second.outcome.expired, 2U);
  EXPECT_EQ(second.outcome.unreadable, 1U);
  EXPECT_TRUE(second.knows(10, now));
  EXPECT_EQ(second.cache.allocate_index(), 0U);
}

TEST(DrcJournal, TheNextServerRepeatsWhatWasAnsweredAndRunsWhatWasDropped) {
  constexpr std::uint32_t kProgram = 0x20000001;
  const std::unique_ptr<EventLoop> loop = *EventLoop::create();
  RecordStore store;
  std::deque<Request> held;
  Url url{Transport::tcp, "127.0.0.1", 0};
  const auto start = [&] {
    Server server(*loop);
    Program program{kProgram, 1};
    program.procedures[1] = {[&](Request request) { held.push_back(std::move(request)); }, true};
    server.serve(std::move(program));
    server.record_replies(store.records(), store.recorder());
    url = server.listen(url)->url;
    return server;
  };
  std::optional<Server> server = start();
  Client client(*loop, url);
  std::multiset<std::size_t> sizes;
  for (int calls = 0; calls < 2; ++calls) {
    client.call({kProgram, 1, 1},
                [&](Result<Reply> reply) { sizes.insert(reply ? reply->results.size() : 0); });
  }
  ASSERT_TRUE(test::run_until(*loop, [&] { return held.size() == 2; }));
  server.reset();
  held.front().reply({buffer_of("once")});
  held.clear();

  server = start();
  ASSERT_TRUE(test::run_until(*loop, [&] { return held.size() + sizes.size() == 2; }));
  ASSERT_EQ(held.size(), 1U);
  held.front().reply({buffer_of("at last!")});
  ASSERT_TRUE(test::run_until(*loop, [&] { return sizes.size() == 2; }));
  EXPECT_EQ(sizes, (std::multiset<std::size_t>{4, 8}));
}

}  // namespace
}  // namespace rpcrdma::rpc
