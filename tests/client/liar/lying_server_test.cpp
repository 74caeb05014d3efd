// The client, in both versions, against each lie that a server can tell.

#include <fcntl.h>
#include <gtest/gtest.h>

#include "liar/scene.hpp"
#include "nfs/v3/procedures.hpp"
#include "nfs/v4/operations.hpp"

namespace rpcrdma::liar {
namespace {

using namespace std::chrono_literals;
using client::NfsVersion;
using client::Outcome;
using nfs::Status;
using nfs::v4::Opcode;
using Kind = Lie::Kind;

template <typename Value>
int error_of(const Outcome<Value>& outcome) {
  return outcome ? 0 : outcome.error().number;
}

template <typename Enum>
std::uint32_t number(Enum value) {
  return static_cast<std::uint32_t>(value);
}

/// A mount with the file "f" open. Whatever a test has done, it must work again at the end.
class Mounted : public testing::Test, protected Scene {
 protected:
  Mounted(NfsVersion version, Transport transport) : Scene(version, transport) {}

  void SetUp() override {
    const Result<void> mounted = mount();
    ASSERT_TRUE(mounted) << mounted.error().message;
    file = *run(files->open(me, **lookup("f"), client::kMayRead | client::kMayWrite));
  }

  void TearDown() override {
    server->repent();
    const Outcome<Buffer> data = read(6000);
    EXPECT_EQ(data ? data->size() : 0, 6000U) << log->transcript();
    files->release(std::move(file));
    EXPECT_TRUE(world.violations().empty());
  }

  bool is_v3() const { return attachment->version == NfsVersion::v3; }
  std::uint32_t topic(std::uint32_t in_v3, Opcode in_v4) const {
    return is_v3() ? in_v3 : number(in_v4);
  }
  std::uint32_t reads() const { return topic(nfs::v3::Read::kNumber, Opcode::read); }

  Outcome<client::NodePtr> lookup(std::string_view name) {
    return run(files->lookup(me, *files->root(), name));
  }

  Outcome<Buffer> read(std::size_t size) { return run(files->read(nullptr, *file, 0, size)); }

  Outcome<void> write(std::size_t size, client::Stability stability = client::Stability::unstable) {
    return run(files->write(nullptr, *file, 0, test::patterned(size, 1), stability));
  }

  /// The error that ends the listing, or 0. It stops by itself after `most` names.
  int list(std::size_t most = 10000) {
    world.run_for(61s);  // So that no earlier listing is still cached.
    listed.clear();
    const auto listing = *run(files->open_directory(me, *files->root()));
    for (std::uint64_t cookie = 0; listed.size() < most;) {
      const auto entries = run(listing->read(nullptr, cookie));
      if (!entries || entries->empty()) {
        return error_of(entries);
      }
      for (const client::DirectoryEntry& entry : *entries) {
        listed.emplace_back(entry.name, files->node_of(*listing, entry) != nullptr);
        cookie = entry.cookie;
      }
    }
    return 0;
  }

  /// A read must wait through `lie` without haste, say so, and still give way to a signal.
  void expect_patience(const Lie& lie) {
    server->lies = {lie};
    client::Interruption signal;
    const std::uint64_t before = server->calls;
    const auto reading = begin(files->read(&signal, *file, 0, 10));
    world.run_for(100s);
    EXPECT_FALSE(reading->has_value());
    EXPECT_LT(server->calls - before, 1000U);
    EXPECT_EQ(log->records("server_busy").size(), 2U) << log->transcript();
    signal.request();
    EXPECT_EQ(error_of(finish(reading)), EINTR);
  }

  Claims& claims = server->story.claims;
  const client::Caller me{};
  client::OpenFilePtr file;
  std::vector<std::pair<std::string, bool>> listed;  ///< With whether each led to a node.
};

struct Route {
  NfsVersion version;
  Transport transport;
};

std::ostream& operator<<(std::ostream& out, const Route& route) {
  return out << (route.version == NfsVersion::v3 ? "v3_" : "v4_") << to_string(route.transport);
}

class LyingServerTest : public Mounted, public testing::WithParamInterface<Route> {
 protected:
  LyingServerTest() : Mounted(GetParam().version, GetParam().transport) {}
};

TEST_P(LyingServerTest, AReadMustHaveTheLengthThatItStates) {
  constexpr std::uint32_t kLengthInV3 = 25;
  for (const std::uint32_t error : {4U, ~3U, 1U << 31}) {
    // Over TCP, a shorter length only leaves bytes over, and version 4 has no count to differ.
    const bool is_just_short = error == ~3U && !is_v3() && GetParam().transport == Transport::tcp;
    server->lies = {{Kind::nudge, reads(), error, 1, is_v3() ? kLengthInV3 : 2}};
    EXPECT_EQ(error_of(read(6000)), is_just_short ? 0 : EIO) << error;
  }
  for (const std::uint32_t size : {0, 104}) {
    claims.read_size = size;
    EXPECT_EQ(error_of(read(100)), EIO) << size;
  }
}

TEST_P(LyingServerTest, ResultsThatStopAfterTheirStatusAreAnError) {
  namespace v3 = nfs::v3;
  client::Node& top = *files->root();
  const client::NodePtr link = *lookup("l");
  const auto expect_failure = [this](std::uint32_t in_v3, Opcode in_v4, auto operation) {
    server->lies = {{Kind::cut, topic(in_v3, in_v4), 0, Lie::kForEver}};
    EXPECT_EQ(error_of(run(std::move(operation))), EIO) << name_of(in_v4);
  };
  client::Protocol& protocol = *attachment->protocol;
  const client::NewFile directory{.mode = S_IFDIR};
  const Buffer data = test::patterned(10, 1);
  expect_failure(v3::Getattr::kNumber, Opcode::getattr, protocol.get_attributes(me, top.handle));
  expect_failure(v3::Fsstat::kNumber, Opcode::getattr, files->space(me, top));
  expect_failure(v3::Lookup::kNumber, Opcode::getfh, files->lookup(me, top, "g"));
  expect_failure(v3::Access::kNumber, Opcode::open, files->open(me, *file->node, client::kMayRead));
  expect_failure(v3::Readlink::kNumber, Opcode::readlink, files->read_link(me, *link));
  expect_failure(v3::Mkdir::kNumber, Opcode::create, files->make(me, top, "d", directory));
  expect_failure(v3::Read::kNumber, Opcode::read, files->read(nullptr, *file, 0, 10));
  expect_failure(v3::Commit::kNumber, Opcode::commit, protocol.commit(me, top.handle));
  expect_failure(v3::Write::kNumber, Opcode::write,
                 files->write(nullptr, *file, 0, data.share(), client::Stability::stable));
  if (!is_v3()) {
    expect_failure(0, Opcode::seek, files->seek(nullptr, *file, 0, client::SeekTarget::data));
    expect_failure(0, Opcode::copy, files->copy(nullptr, *file, 0, *file, 100, 10));
    expect_failure(0, Opcode::getxattr, files->get_xattr(me, top, "a"));
  }
  // Here the next operation's results would pass for the rights, so the whole reply must stop.
  constexpr std::uint32_t kWordsBeforeRights = 24;
  server->lies = {{Kind::cut, Lie::kWholeReply, 0, 1, kWordsBeforeRights}};
  EXPECT_EQ(error_of(run(files->open_directory(me, top))), EIO);
  server->lies = {{Kind::cut, topic(v3::Readdirplus::kNumber, Opcode::readdir)}};
  EXPECT_EQ(list(), EIO);
}

TEST_P(LyingServerTest, AReadThatComesByteByByteIsPutTogetherInOrder) {
  claims.read_size = 1;
  const Buffer data = *read(40);
  ASSERT_EQ(data.size(), 40U);
  for (std::size_t index = 0; index < data.size(); ++index) {
    EXPECT_EQ(number(data.data()[index]), 0x81 + index);
  }
}

TEST_P(LyingServerTest, AWriteOfNothingOrOfTooMuchIsAnError) {
  for (const std::uint32_t size : {0, 101}) {
    claims.write_size = size;
    EXPECT_EQ(error_of(write(100, client::Stability::stable)), EIO);
    EXPECT_TRUE(write(100));
    EXPECT_EQ(error_of(run(files->sync(nullptr, *file))), EIO);
  }
}

TEST_P(LyingServerTest, AVerifierThatAlwaysChangesIsMetWithStableWrites) {
  claims.verifier_changes = true;
  server->repents_at_call = 5000;
  ASSERT_TRUE(write(20000));
  EXPECT_TRUE(run(files->sync(nullptr, *file)));
  EXPECT_LT(server->calls, 100U);
  EXPECT_EQ(log->records("verifier_unsteady").size(), 1U);
}

TEST_P(LyingServerTest, DataThatNeverBecomesStableIsKeptAndSentWithoutHaste) {
  claims.verifier_changes = claims.never_stable = true;
  server->repents_at_call = 5000;
  ASSERT_TRUE(write(100));
  client::Interruption signal;
  const auto syncing = begin(files->sync(&signal, *file));
  world.run_for(100s);
  EXPECT_LT(server->calls, 300U);
  signal.request();
  EXPECT_EQ(error_of(finish(syncing)), EINTR);
  EXPECT_EQ(files->unwritten_bytes(), 100U);
  server->repent();
  EXPECT_TRUE(run(files->sync(nullptr, *file)));
}

TEST_P(LyingServerTest, AReplyThatComesTwiceCountsOnce) {
  // The second time, the copy has the XID of a call that was answered long ago.
  for (const std::uint32_t shift : {0U, ~2U}) {
    server->lies = {{Kind::twice, reads(), shift}};
    for (int count = 0; count < 2; ++count) {
      const Buffer data = *read(10);
      EXPECT_EQ(number(data.data()[0]), 0x80 + server->story.reads);
    }
  }
  EXPECT_TRUE(log->records("closed").empty());
}

TEST_P(LyingServerTest, AReplyWithAnotherXidIsNeverTaken) {
  server->lies = {{Kind::nudge, Lie::kWholeReply, 1000}};
  const Outcome<Buffer> data = read(10);
  if (GetParam().transport == Transport::tcp) {
    EXPECT_EQ(number(data->data()[0]), 0x82U) << "it is the answer to a second copy of the call";
  } else {
    EXPECT_EQ(error_of(data), EIO) << "the transport's header still has the right one";
  }
}

TEST_P(LyingServerTest, ANameThatIsNoNameFailsTheListing) {
  using namespace std::string_literals;
  for (const std::string& name : {""s, "a/b"s, "../x"s, "/"s, "a\0b"s, std::string(1025, 'n')}) {
    claims.names = {name};
    EXPECT_EQ(list(), EIO) << name;
    EXPECT_TRUE(listed.empty());
  }
}

TEST_P(LyingServerTest, DotsNeverLeadToTheFileThatTheServerGivesForThem) {
  claims.names = {".", ".."};
  EXPECT_EQ(list(), 0);
  EXPECT_FALSE(listed.empty());
  for (const auto& [name, has_node] : listed) {
    EXPECT_FALSE(has_node) << name;
  }
}

TEST_P(LyingServerTest, AListingThatGoesNowhereFails) {
  claims.ending = Claims::Ending::stall;
  EXPECT_EQ(list(), EIO);
  claims.ending = Claims::Ending::circle;
  for (const std::size_t length : {3, 4, 5, 41}) {
    claims.names.resize(length, "f");
    EXPECT_EQ(list(1000), ELOOP) << length;
  }
}

TEST_P(LyingServerTest, AProgramMayGoRoundAnHonestListingAsOftenAsItLikes) {
  const auto listing = *run(files->open_directory(me, *files->root()));
  for (int round = 0; round < 8; ++round) {
    for (const std::uint64_t cookie : {0, 11, 13, 11, 13}) {
      EXPECT_TRUE(run(listing->read(nullptr, cookie)));
    }
  }
}

TEST_P(LyingServerTest, AnEndlessListingIsFetchedOnlyAsItIsRead) {
  claims.ending = Claims::Ending::never;
  EXPECT_EQ(list(200), 0);
  world.run_for(10s);
  EXPECT_LE(server->calls_about[topic(nfs::v3::Readdirplus::kNumber, Opcode::readdir)], 100U);
}

TEST_P(LyingServerTest, ADirectoryMayBeSaidToHoldItself) {
  claims.handle = files->root()->handle;
  EXPECT_EQ(*lookup("d"), files->root());
  EXPECT_EQ(list(), 0);
  EXPECT_TRUE(run(files->rename(me, *files->root(), "d", *files->root(), "d2")));
  EXPECT_TRUE(run(files->remove_directory(me, *files->root(), "d2")));
}

// The kernel gives up for good on an inode that changes its type, and that may be the root.
TEST_P(LyingServerTest, AFileNeverChangesItsType) {
  world.run_for(61s);
  claims.type = nfs::v3::FileType::symlink;
  EXPECT_EQ(error_of(run(files->refresh(me, *files->root()))), ESTALE);
  const client::NodePtr reborn = *lookup("f");
  EXPECT_TRUE(S_ISLNK(reborn->attributes().mode));
  EXPECT_TRUE(S_ISREG(file->node->attributes().mode));
  EXPECT_TRUE(files->root()->is_directory());
  EXPECT_EQ(error_of(run(files->make(me, *files->root(), "d", {.mode = S_IFDIR}))), EIO);
  EXPECT_EQ(error_of(run(files->make(me, *files->root(), "g", {.mode = S_IFREG}))), EIO);
  server->repent();
  EXPECT_TRUE(run(files->refresh(me, *files->root())));
}

TEST_P(LyingServerTest, AbsurdSizesAndTimesAreHarmless) {
  claims.size = UINT64_MAX;
  // Counted in nanoseconds, the last would wrap round to the present.
  for (const std::int64_t seconds : {INT64_MIN, INT64_MAX, (std::int64_t{1} << 55) + 86400}) {
    claims.seconds = seconds;
    const client::NodePtr node = *lookup("g");
    EXPECT_EQ(node->attributes().size, std::uint64_t{INT64_MAX});
    EXPECT_TRUE(node->cache.has_settled() || is_v3()) << seconds;
  }
}

TEST_P(LyingServerTest, ALinkTargetIsWholeOrAnError) {
  const client::NodePtr link = *lookup("l");
  for (const std::string& target : {std::string("a\0b", 3), std::string(4100, 'x')}) {
    claims.link_target = target;
    EXPECT_EQ(error_of(run(files->read_link(me, *link))), EIO);
  }
}

TEST_P(LyingServerTest, AServerThatIsBusyForEverIsAskedWithoutHaste) {
  expect_patience({Kind::status, reads(), number(Status::jukebox), Lie::kForEver});
}

INSTANTIATE_TEST_SUITE_P(, LyingServerTest,
                         testing::Values(Route{NfsVersion::v3, Transport::rdma},
                                         Route{NfsVersion::v4_2, Transport::tcp}),
                         testing::PrintToStringParamName());

class LyingVersion4Test : public Mounted {
 protected:
  LyingVersion4Test() : Mounted(NfsVersion::v4_2, Transport::rdma) {}

  static Lie always(Status status) {
    return {Kind::status, number(Opcode::sequence), number(status), Lie::kForEver};
  }
};

TEST_F(LyingVersion4Test, SessionsThatAreAlwaysBad) { expect_patience(always(Status::badsession)); }
TEST_F(LyingVersion4Test, ASlotThatIsAlwaysBusy) { expect_patience(always(Status::delay)); }
TEST_F(LyingVersion4Test, RepliesThatAreAlwaysForgotten) {
  expect_patience(always(Status::retry_uncached_rep));
}

TEST_F(LyingVersion4Test, ANewSessionThatIsAlwaysPutOff) {
  server->story.restart();
  expect_patience(
      {Kind::status, number(Opcode::exchange_id), number(Status::delay), Lie::kForEver});
}

TEST_F(LyingVersion4Test, AServerThatAlwaysWantsAReclaimGetsOneASecond) {
  claims.session_flags = nfs::v4::kSeqRestartReclaimNeeded;
  EXPECT_TRUE(read(10));
  world.run_for(30s);
  EXPECT_GT(log->records("session_replaced").size(), 10U);
  EXPECT_LT(log->records("session_replaced").size(), 40U);
}

TEST_F(LyingVersion4Test, ALeaseOfNoTimeIsRenewedWithoutHaste) {
  claims.lease_seconds = 0;
  world.run_for(60s);
  EXPECT_GT(server->calls, 60U);
  EXPECT_LT(server->calls, 120U);
}

TEST_F(LyingVersion4Test, ASessionOfNoSlotsIsRefusedAndOneOfBillionsIsCutDown) {
  claims.slots = 0;
  server->story.restart();
  EXPECT_EQ(error_of(read(10)), EIO);
  EXPECT_EQ(log->records("session_refused").size(), 1U);
  claims.slots = UINT32_MAX;
  world.run_for(2s);
  EXPECT_TRUE(read(10));
}

TEST_F(LyingVersion4Test, QueuedDataWaitsWhileSessionsAreRefused) {
  ASSERT_TRUE(write(100));
  ASSERT_TRUE(run(file->node->writes->flush(nullptr, client::Stability::unstable)));
  claims.slots = 0;
  server->story.restart();
  EXPECT_EQ(error_of(read(6000)), EIO);
  ASSERT_TRUE(
      run(files->write(nullptr, *file, 100, test::patterned(50, 1), client::Stability::unstable)));

  client::Interruption signal;
  const auto killed = begin(files->sync(&signal, *file));
  const auto patient = begin(files->sync(nullptr, *file));
  world.run_for(100s);
  signal.request();
  EXPECT_EQ(error_of(finish(killed)), EINTR);
  EXPECT_EQ(files->unwritten_bytes(), 150U);
  claims.slots = 4;
  EXPECT_TRUE(finish(patient));
  EXPECT_TRUE(log->records("write_failed").empty());
}

TEST_F(LyingVersion4Test, AListOfXattrsIsBoundedAndHoldsOnlyNames) {
  const auto listing = [this] { return error_of(run(files->list_xattrs(me, *file->node))); };
  claims.names.assign(64, std::string(1023, 'n'));
  EXPECT_EQ(listing(), 0);
  claims.names.emplace_back("n");
  EXPECT_EQ(listing(), E2BIG);
  claims.ending = Claims::Ending::circle;
  EXPECT_EQ(listing(), E2BIG);
  claims = {.ending = Claims::Ending::stall};
  EXPECT_EQ(listing(), EIO);
  claims = {.names = {std::string("a\0b", 3)}};
  EXPECT_EQ(listing(), EIO);
}

TEST_F(LyingVersion4Test, ACallbackThatIsCutAnywhereGetsAnError) {
  namespace callback = nfs::v4::callback;
  XdrWriter writer;
  nfs::Encoder{writer}(callback::CompoundCall{.minorversion = 2, .count = 2},
                       callback::Opcode::sequence,
                       callback::Sequence::Arguments{.slot = {{server->story.session}, 1}},
                       callback::Opcode::notify_lock, callback::NotifyLock::Arguments{});
  const Buffer whole = writer.finish().stream;
  for (std::size_t size = 0; size <= whole.size(); size += 4) {
    server->callback_results.clear();
    server->call_back({whole.slice(0, size)});
    await([this] { return !server->callback_results.empty(); }, "a callback");
    const Result<Message>& reply = server->callback_results[0];
    EXPECT_EQ(reply && XdrReader(*reply).get_u32() == 0, size == whole.size()) << size;
  }
}

TEST_F(LyingVersion4Test, CallbacksThatMakeNoSenseAreRefused) {
  namespace callback = nfs::v4::callback;
  const nfs::v4::SequenceSlot proper{{server->story.session}, 1};
  const auto status_of = [this](const callback::CompoundCall& header,
                                const nfs::v4::SequenceSlot& use, callback::Opcode opcode) {
    XdrWriter writer;
    nfs::Encoder{writer}(header, callback::Opcode::sequence, callback::Sequence::Arguments{use},
                         opcode, std::uint64_t{0});
    server->callback_results.clear();
    server->call_back(writer.finish());
    await([this] { return !server->callback_results.empty(); }, "a callback");
    return static_cast<Status>(XdrReader(*server->callback_results[0]).get_u32());
  };
  using enum callback::Opcode;
  const callback::CompoundCall two{.minorversion = 2, .count = 2};
  EXPECT_EQ(status_of({.minorversion = 9, .count = 2}, proper, recall_any),
            Status::minor_vers_mismatch);
  EXPECT_EQ(status_of({.minorversion = 2, .count = UINT32_MAX}, proper, recall_any),
            Status::too_many_ops);
  EXPECT_EQ(status_of(two, {{999}, 1}, recall_any), Status::badsession);
  EXPECT_EQ(status_of(two, {proper.sessionid, 1, 7}, recall_any), Status::badslot);
  EXPECT_EQ(status_of(two, proper, illegal), Status::op_illegal);
  EXPECT_EQ(status_of(two, proper, sequence), Status::sequence_pos);
  EXPECT_EQ(status_of(two, proper, recall), Status::bad_stateid);
  EXPECT_EQ(status_of(two, proper, recall_slot), Status::ok) << "down to slot 0, which stays";
}

TEST(LyingAtMount, AnAnswerThatMakesNoSenseFailsTheMountAndSaysSo) {
  for (const auto& [version, topic] : std::vector<std::pair<NfsVersion, std::uint32_t>>{
           {NfsVersion::v3, kMountTopic},
           {NfsVersion::v3, nfs::v3::Fsinfo::kNumber},
           {NfsVersion::v4_2, number(Opcode::exchange_id)},
           {NfsVersion::v4_2, number(Opcode::getfh)},
           {NfsVersion::v4_2, number(Opcode::getattr)}}) {
    Scene scene(version, Transport::tcp);
    scene.server->lies = {{Kind::cut, topic}};
    const Result<void> mounted = scene.mount();
    ASSERT_FALSE(mounted) << topic;
    EXPECT_NE(mounted.error().message.find("makes no sense"), std::string::npos) << topic;
  }
}

TEST(LyingAtMount, TransferSizesAreKeptWithinReason) {
  for (const NfsVersion version : {NfsVersion::v3, NfsVersion::v4_2}) {
    for (const std::uint32_t size : {1U, UINT32_MAX}) {
      Scene scene(version, Transport::tcp);
      scene.server->story.claims.transfer_size = size;
      ASSERT_TRUE(scene.mount());
      EXPECT_EQ(scene.files->limits().read_size, size == 1 ? 1024 : client::kMaxTransferSize);
      EXPECT_EQ(scene.files->limits().write_size, scene.files->limits().read_size);
    }
  }
}

// Each piece costs far more than its one byte, and must be committed before that adds up.
TEST(LyingAtMount, WritesThatAreTakenByteByByteStayWithinTheBudget) {
  Scene scene(NfsVersion::v3, Transport::tcp);
  scene.cache.write_behind_size = 65536;
  ASSERT_TRUE(scene.mount());
  client::FileSystem& files = *scene.files;
  const client::Caller me{};
  const client::OpenFilePtr file = *scene.run(files.create(me, *files.root(), "f", 0644, O_RDWR));
  scene.server->story.claims.write_size = 1;
  EXPECT_TRUE(scene.run(
      files.write(nullptr, *file, 0, test::patterned(1000, 1), client::Stability::unstable)));
  EXPECT_TRUE(scene.run(files.refresh(me, *file->node)));
  EXPECT_GT(scene.server->calls_about[nfs::v3::Commit::kNumber], 5U);
  files.release(file);
}

TEST(ProtoAuto, AMountMadeDuringAnOutageLeavesItsFallback) {
  Scene scene(NfsVersion::v4_2, Transport::tcp);
  scene.server->listen(Transport::rdma);
  scene.settings.transport.reset();
  scene.settings.rpc.fallback_port = default_port(Transport::tcp);
  scene.client_host.machine.rdma_blocked = true;
  ASSERT_TRUE(scene.mount());
  EXPECT_EQ(scene.log->records("fallback_began").size(), 1U);
  scene.client_host.machine.rdma_blocked = false;
  scene.world.run_for(2min);
  EXPECT_EQ(scene.log->records("fallback_ended").size(), 1U) << scene.log->transcript();
}

}  // namespace
}  // namespace rpcrdma::liar
