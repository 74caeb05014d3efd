// The client, in both versions, against each lie that a server can tell.

#include "liar/mounted_test.hpp"

namespace rpcrdma::liar {
namespace {

struct VersionAndTransport {
  NfsVersion version;
  Transport transport;
};

std::ostream& operator<<(std::ostream& out, const VersionAndTransport& choice) {
  return out << (choice.version == NfsVersion::v3 ? "v3_" : "v4_") << to_string(choice.transport);
}

class LyingServerTest : public MountedTest,
                        public testing::WithParamInterface<VersionAndTransport> {
 protected:
  LyingServerTest() : MountedTest(GetParam().version, GetParam().transport) {}
};

TEST_P(LyingServerTest, AReadMustHaveTheLengthThatItStates) {
  constexpr std::uint32_t kLengthInV3 = 25;
  for (const std::uint32_t error : {4U, ~3U, 1U << 31}) {
    // Over TCP, a shorter length only leaves bytes over, and version 4 has no count to differ.
    const bool is_just_short = error == ~3U && !is_v3() && GetParam().transport == Transport::tcp;
    server->lies = {{Kind::add, reads(), error, 1, is_v3() ? kLengthInV3 : 2}};
    EXPECT_EQ(error_of(read(6000)), is_just_short ? 0 : EIO) << error;
  }
  for (const std::uint32_t size : {0, 104}) {
    claims.read_size = size;
    EXPECT_EQ(error_of(read(100)), EIO) << size;
  }
}

TEST_P(LyingServerTest, ResultsThatStopAfterTheirStatusAreAnError) {
  namespace v3 = nfs::v3;
  client::Inode& top = *files->inodes.root();
  const client::InodePtr link = *lookup("l");
  const auto expect_failure = [this](std::uint32_t in_v3, Opcode in_v4, auto operation) {
    server->lies = {{Kind::cut, topic(in_v3, in_v4), 0, Lie::kForEver}};
    EXPECT_EQ(error_of(run(std::move(operation))), EIO) << name_of(in_v4);
  };
  client::Protocol& protocol = *remote->protocol;
  const client::NewFile directory{.mode = S_IFDIR};
  const Buffer data = test::patterned(10, 1);
  expect_failure(v3::Getattr::kNumber, Opcode::getattr,
                 protocol.metadata_ops().get_attributes(me, top.handle));
  expect_failure(v3::Fsstat::kNumber, Opcode::getattr, files->queries.space(me, top));
  expect_failure(v3::Lookup::kNumber, Opcode::getfh, files->lookups.ask_server(me, top, "g"));
  expect_failure(v3::Access::kNumber, Opcode::open,
                 files->opener.open(me, *file->inode, client::kMayRead));
  expect_failure(v3::Readlink::kNumber, Opcode::readlink, files->queries.read_link(me, *link));
  expect_failure(v3::Mkdir::kNumber, Opcode::create, files->creator.make(me, top, "d", directory));
  expect_failure(v3::Read::kNumber, Opcode::read, files->reader.read(nullptr, *file, 0, 10));
  expect_failure(v3::Commit::kNumber, Opcode::commit, protocol.data_ops().commit(me, top.handle));
  expect_failure(v3::Write::kNumber, Opcode::write,
                 files->writer.write(nullptr, *file, 0, data.share(), client::Stability::stable));
  if (!is_v3()) {
    expect_failure(0, Opcode::seek,
                   files->extents.seek(nullptr, *file, 0, client::SeekTarget::data));
    expect_failure(0, Opcode::copy, files->extents.copy(nullptr, *file, 0, *file, 100, 10));
    expect_failure(0, Opcode::getxattr, files->xattrs.get(me, top, "a"));
  }
  // Here the next operation's results would pass for the rights, so the whole reply must stop.
  constexpr std::uint32_t kWordsBeforeRights = 24;
  server->lies = {{Kind::cut, Lie::kWholeReply, 0, 1, kWordsBeforeRights}};
  EXPECT_EQ(error_of(run(files->access.ask_server(me, top, client::kMayRead))), EIO);
  server->lies = {{Kind::cut, topic(v3::Readdirplus::kNumber, Opcode::readdir), 0, Lie::kForEver}};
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
    EXPECT_EQ(error_of(run(client::fsync_file(nullptr, *file))), EIO);
  }
}

TEST_P(LyingServerTest, AVerifierThatAlwaysChangesIsMetWithStableWrites) {
  claims.verifier_changes = true;
  server->stops_lying_at_call = 5000;
  ASSERT_TRUE(write(20000));
  EXPECT_TRUE(run(client::fsync_file(nullptr, *file)));
  EXPECT_LT(server->calls, 100U);
  EXPECT_EQ(log->records("verifier_unsteady").size(), 1U);
}

TEST_P(LyingServerTest, DataThatNeverBecomesStableIsKeptAndSentWithBackoff) {
  claims.verifier_changes = claims.never_stable = true;
  server->stops_lying_at_call = 5000;
  ASSERT_TRUE(write(100));
  client::Interruption signal;
  const auto syncing = begin(client::fsync_file(&signal, *file));
  world.run_for(100s);
  EXPECT_LT(server->calls, 300U);
  signal.request();
  EXPECT_EQ(error_of(finish(syncing)), EINTR);
  EXPECT_EQ(files->write_behind.unwritten_bytes(), 100U);
  server->stop_lying();
  EXPECT_TRUE(run(client::fsync_file(nullptr, *file)));
}

TEST_P(LyingServerTest, AReplyThatComesTwiceCountsOnce) {
  // The second time, the copy has the XID of a call that was answered long ago.
  for (const std::uint32_t shift : {0U, ~2U}) {
    server->lies = {{Kind::twice, reads(), shift}};
    for (int count = 0; count < 2; ++count) {
      const Buffer data = *read(10);
      EXPECT_EQ(number(data.data()[0]), 0x80 + server->model.reads);
    }
  }
  EXPECT_TRUE(log->records("closed").empty());
}

TEST_P(LyingServerTest, AReplyWithAnotherXidIsNeverTaken) {
  server->lies = {{Kind::add, Lie::kWholeReply, 1000}};
  const FileResult<Buffer> data = read(10);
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
  for (const auto& [name, has_inode] : listed) {
    EXPECT_FALSE(has_inode) << name;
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
  const auto listing = *run(files->directory_reader.open(me, *files->inodes.root()));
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
  claims.handle = files->inodes.root()->handle;
  EXPECT_EQ(*lookup("d"), files->inodes.root());
  EXPECT_EQ(list(), 0);
  EXPECT_TRUE(
      run(files->remover.rename(me, *files->inodes.root(), "d", *files->inodes.root(), "d2")));
  EXPECT_TRUE(run(files->remover.remove_directory(me, *files->inodes.root(), "d2")));
}

// The kernel gives up for good on an inode that changes its type, and that may be the root.
TEST_P(LyingServerTest, AFileNeverChangesItsType) {
  world.run_for(61s);
  claims.type = nfs::v3::FileType::symlink;
  EXPECT_EQ(error_of(run(files->attributes.revalidate(me, *files->inodes.root()))), ESTALE);
  const client::InodePtr reborn = *lookup("f");
  EXPECT_TRUE(S_ISLNK(reborn->attributes().mode));
  EXPECT_TRUE(S_ISREG(file->inode->attributes().mode));
  EXPECT_TRUE(files->inodes.root()->is_directory());
  EXPECT_EQ(error_of(run(files->creator.make(me, *files->inodes.root(), "d", {.mode = S_IFDIR}))),
            EIO);
  EXPECT_EQ(error_of(run(files->creator.make(me, *files->inodes.root(), "g", {.mode = S_IFREG}))),
            EIO);
  server->stop_lying();
  EXPECT_TRUE(run(files->attributes.revalidate(me, *files->inodes.root())));
}

TEST_P(LyingServerTest, AbsurdSizesAndTimesAreHarmless) {
  claims.size = UINT64_MAX;
  // Counted in nanoseconds, the last would wrap round to the present.
  for (const std::int64_t seconds : {INT64_MIN, INT64_MAX, (std::int64_t{1} << 55) + 86400}) {
    claims.seconds = seconds;
    const client::InodePtr inode = *lookup("g");
    EXPECT_EQ(inode->attributes().size, std::uint64_t{INT64_MAX});
    EXPECT_TRUE(inode->cache.next_change_is_visible() || is_v3()) << seconds;
  }
}

TEST_P(LyingServerTest, ALinkTargetIsWholeOrAnError) {
  const client::InodePtr link = *lookup("l");
  for (const std::string& target : {std::string("a\0b", 3), std::string(4100, 'x')}) {
    claims.link_target = target;
    EXPECT_EQ(error_of(run(files->queries.read_link(me, *link))), EIO);
  }
}

TEST_P(LyingServerTest, AServerThatIsBusyForEverIsAskedWithBackoff) {
  expect_paced_retries({Kind::status, reads(), number(Status::jukebox), Lie::kForEver});
}

INSTANTIATE_TEST_SUITE_P(, LyingServerTest,
                         testing::Values(VersionAndTransport{NfsVersion::v3, Transport::rdma},
                                         VersionAndTransport{NfsVersion::v4_2, Transport::tcp}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace rpcrdma::liar
