// The client with a server that delegates, honestly or not, on a simulated clock.

#include <fcntl.h>

#include "liar/mounted_test.hpp"
#include "nfs/v4/callbacks.hpp"

namespace rpcrdma::liar {
namespace {

namespace callback = nfs::v4::callback;
using client::InodePtr;
using client::kMayRead;
using client::kMayWrite;
using client::OpenFilePtr;
using Claim = nfs::v4::OpenClaimType;

/// "f" is open, with a write delegation.
class DelegationTest : public MountedTest {
 protected:
  static constexpr client::LocalLockOwner kLocker = 1;

  DelegationTest() : MountedTest(NfsVersion::v4_2, Transport::rdma) {
    claims.delegates = Claims::Delegates::when_asked;
    settings.max_delegations = 20;
  }

  std::uint64_t runs(Opcode opcode) { return server->calls_about[number(opcode)]; }

  std::uint64_t calls_for(const std::function<void()>& work) {
    const std::uint64_t before = server->calls;
    work();
    return server->calls - before;
  }

  OpenFilePtr open(client::Inode& inode, client::Rights rights = kMayRead) {
    return *run(files->opener.open(me, inode, rights, true));
  }

  /// Leaves a read delegation.
  InodePtr use(const std::string& name) {
    InodePtr inode = *lookup(name);
    files->opener.release(open(*inode));
    return inode;
  }

  FileResult<void> lock(const OpenFilePtr& through) {
    const client::LockRequest request{.locker = kLocker, .lock = {{0, 9}}};
    return run(files->locks.of(*through->inode).lock(nullptr, through, request));
  }

  void send_callback(callback::Opcode opcode, const auto& arguments) {
    XdrWriter writer;
    nfs::Encoder{writer}(
        callback::CompoundCall{.minorversion = 2, .count = 2}, callback::Opcode::sequence,
        callback::Sequence::Arguments{.slot = {{server->model.session}, 1}}, opcode, arguments);
    server->callback_results.clear();
    server->call_back(writer.finish());
    await([this] { return !server->callback_results.empty(); }, "a callback");
  }

  void recall(const std::string& name) {
    send_callback(callback::Opcode::recall,
                  callback::Recall::Arguments{server->model.delegations.at(name), false,
                                              nfs::v4::FileHandle(bytes_of(name))});
  }

  std::optional<std::uint64_t> size_by_callback(std::string_view name) {
    send_callback(callback::Opcode::getattr,
                  callback::Getattr::Arguments{nfs::v4::FileHandle(bytes_of(name)),
                                               {nfs::v4::Attribute::size}});
    XdrReader reply(*server->callback_results.at(0));
    (void)nfs::decode<nfs::v4::CompoundReply>(reply);
    (void)reply.get_u32();
    (void)nfs::decode<callback::Sequence::Results>(reply);
    (void)reply.get_u32();
    return nfs::decode<callback::Getattr::Results>(reply).value().attributes.size;
  }

  void await_return(const std::string& name) {
    await([&] { return !server->model.delegations.contains(name); }, "a return");
  }

  /// What tar does as root, up to the close.
  OpenFilePtr unpack(std::string_view name) {
    OpenFilePtr made = *run(files->opener.create(me, *files->inodes.root(), name, 0600, O_WRONLY));
    EXPECT_TRUE(run(files->writer.write(nullptr, *made, 0, test::patterned(100, 1),
                                        client::Stability::unstable)));
    const std::array<client::AttributeChanges, 3> changes{
        {{.modified = timespec{5, 0}}, {.uid = 7, .gid = 7}, {.permissions = 0640}}};
    for (const client::AttributeChanges& change : changes) {
      EXPECT_TRUE(run(files->attribute_writer.set_attributes(me, *made->inode, change)));
    }
    return made;
  }

  int close(OpenFilePtr opened) {
    const int error = error_of(run(client::flush_on_close(nullptr, *opened)));
    files->opener.release(std::move(opened));
    return error;
  }
};

TEST_F(DelegationTest, OpensLocksAndAttributesCostNoCallMinutesLater) {
  world.run_for(5min);
  EXPECT_EQ(calls_for([this] {
              const OpenFilePtr second = open(*file->inode, kMayRead | kMayWrite);
              EXPECT_TRUE(lock(second));
              EXPECT_TRUE(run(files->attributes.revalidate(me, *file->inode)));
              EXPECT_TRUE(run(file->inode->locks->release(nullptr, kLocker)));
              files->opener.release(second);
              world.run_for(2s);
            }),
            0U);
}

TEST_F(DelegationTest, ItVouchesForTheNameWhateverBecomesOfTheDirectory) {
  const InodePtr inode = use("g");
  world.run_for(5min);
  files->inodes.root()->cache.changed();
  const std::uint64_t before = runs(Opcode::lookup);
  EXPECT_EQ(*lookup("g"), inode);
  EXPECT_EQ(runs(Opcode::lookup), before);
  recall("g");
  EXPECT_EQ(*lookup("g"), inode);
  EXPECT_EQ(runs(Opcode::lookup), before + 1);
}

TEST_F(DelegationTest, EachUserNeedsTheServersWordOnce) {
  const client::Caller other{.credentials = {7}};
  server->lies = {{Kind::word, number(Opcode::access), 0, 1, 2}};
  EXPECT_EQ(error_of(run(files->opener.open(other, *file->inode, kMayRead))), EACCES);
  const auto use_as_other = [&] {
    files->opener.release(*run(files->opener.open(other, *file->inode, kMayRead)));
  };
  EXPECT_EQ(calls_for(use_as_other), 1U);
  EXPECT_EQ(calls_for(use_as_other), 0U);
}

TEST_F(DelegationTest, ARecallClaimsOpensAndLocksAndSendsDataBeforeTheReturn) {
  const OpenFilePtr second = open(*file->inode, kMayRead | kMayWrite);
  ASSERT_TRUE(lock(second));
  ASSERT_TRUE(write(100));
  recall("f");
  EXPECT_FALSE(file->inode->holds_write_delegation());
  await_return("f");
  EXPECT_EQ(server->model.opens[Claim::deleg_cur_fh], 1);
  EXPECT_EQ(runs(Opcode::lock), 1U);
  EXPECT_EQ(files->write_behind.unwritten_bytes(), 0U);
  EXPECT_TRUE(run(file->inode->locks->release(nullptr, kLocker)));
  EXPECT_EQ(runs(Opcode::locku), 1U);
  files->opener.release(second);
}

TEST_F(DelegationTest, ARecallThatOvertakesItsGrantIsObeyed) {
  const InodePtr inode = *lookup("g");
  server->lies = {{Kind::late, number(Opcode::open), 500}};
  const auto opening = begin(files->opener.open(me, *inode, kMayRead));
  await([this] { return server->model.delegations.contains("g"); }, "a grant");
  recall("g");
  await_return("g");
  EXPECT_FALSE(opening->has_value());
  files->opener.release(*finish(opening));
  EXPECT_FALSE(inode->cache.is_vouched_for());
}

TEST_F(DelegationTest, NoneIsTrustedWhileTheLeaseIsInDoubt) {
  ASSERT_TRUE(read(10));
  server->lies = {{Kind::status, number(Opcode::sequence), number(Status::delay), Lie::kForEver}};
  world.run_for(39s);
  EXPECT_TRUE(file->inode->cache.is_vouched_for());
  world.run_for(2s);
  EXPECT_FALSE(file->inode->cache.is_vouched_for());
  server->lies.clear();
  world.run_for(2s);
  EXPECT_TRUE(file->inode->cache.is_vouched_for());
}

TEST_F(DelegationTest, AllAreReturnedWhenARecallMayHaveBeenMissed) {
  const InodePtr first = use("g");
  server->hang_up();
  await([this] { return server->model.delegations.empty(); }, "the returns");
  const InodePtr second = use("h");
  ASSERT_TRUE(second->cache.is_vouched_for());
  claims.session_flags = nfs::v4::kSeqCbPathDown;
  ASSERT_TRUE(read(10));
  EXPECT_FALSE(second->cache.is_vouched_for());
  await_return("h");
  EXPECT_FALSE(use("i")->cache.is_vouched_for()) << "nor is another asked for";
}

TEST_F(DelegationTest, ARevokedOneTakesItsLocksWithIt) {
  const OpenFilePtr reader = open(*file->inode);
  OpenFilePtr locked = open(*file->inode, kMayRead | kMayWrite);
  ASSERT_TRUE(lock(locked));
  server->lies = {{Kind::status, number(Opcode::write), number(Status::deleg_revoked)},
                  {Kind::status, number(Opcode::delegreturn), number(Status::deleg_revoked)}};
  EXPECT_EQ(error_of(run(files->writer.write(nullptr, *locked, 0, test::patterned(9, 1),
                                             client::Stability::stable))),
            EIO);
  EXPECT_EQ(log->records("lock_lost").size(), 1U);
  await([this] { return runs(Opcode::free_stateid) == 1; }, "FREE_STATEID");
  EXPECT_EQ(runs(Opcode::lock), 0U);
  EXPECT_TRUE(run(files->reader.read(nullptr, *reader, 0, 10)));
  files->opener.release(reader);
  files->opener.release(std::move(locked));
}

TEST_F(DelegationTest, ALockIsNotClaimedUnderOneThatWasRevokedMeanwhile) {
  const OpenFilePtr locked = open(*file->inode, kMayRead | kMayWrite);
  ASSERT_TRUE(lock(locked));
  server->lies = {{Kind::word, number(Opcode::test_stateid), number(Status::deleg_revoked), 1, 2}};
  recall("f");
  await_return("f");
  EXPECT_TRUE(locked->lost_lock);
  files->opener.release(locked);
}

TEST_F(DelegationTest, AfterARestartLocalOpensAndLocksAreReclaimed) {
  const OpenFilePtr second = open(*file->inode, kMayRead | kMayWrite);
  ASSERT_TRUE(lock(second));
  const InodePtr idle = use("g");
  server->model.restart();
  ASSERT_TRUE(read(10));
  world.run_for(1s);
  EXPECT_EQ(server->model.opens[Claim::previous], 2);
  EXPECT_EQ(runs(Opcode::lock), 1U);
  EXPECT_EQ(runs(Opcode::delegreturn), 1U) << "only the writer's is reclaimed, and then returned";
  EXPECT_TRUE(server->model.delegations.empty());
  EXPECT_FALSE(idle->cache.is_vouched_for());
  EXPECT_TRUE(log->records("lock_lost").empty());
  files->opener.release(second);
}

TEST_F(DelegationTest, TheOldestGoBackBeyondTheLimitOrOnRequestManyToACall) {
  std::vector<InodePtr> inodes;
  for (int count = 0; count < 60; ++count) {
    inodes.push_back(use("g" + std::to_string(count)));
    files->opener.release(open(*inodes.front()));
  }
  world.run_for(2s);
  EXPECT_EQ(server->model.delegations.size(), 20U);
  EXPECT_TRUE(server->model.delegations.contains("g0")) << "it is in use";
  EXPECT_FALSE(server->model.delegations.contains("g1"));
  EXPECT_EQ(calls_for([this] {
              send_callback(callback::Opcode::recall_any,
                            callback::RecallAny::Arguments{2, {callback::kRecallAnyRead}});
              world.run_for(1s);
            }),
            1U);
  EXPECT_EQ(server->model.delegations.size(), 2U);
  inodes.clear();
  await([this] { return server->model.delegations.empty(); }, "those of forgotten inodes");
}

TEST_F(DelegationTest, TheServerIsToldOfQueuedDataButNotOfAFinishedFile) {
  server->lies = {{Kind::late, number(Opcode::write), 500}};
  ASSERT_TRUE(run(files->writer.write(nullptr, *file, 7000, test::patterned(9, 1),
                                      client::Stability::unstable)));
  EXPECT_EQ(size_by_callback("f"), 7009U);
  OpenFilePtr made = unpack("g");
  const InodePtr inode = made->inode;
  EXPECT_EQ(close(std::move(made)), 0);
  EXPECT_EQ(size_by_callback("g"), std::nullopt);
  EXPECT_FALSE(inode->holds_write_delegation());
}

TEST_F(DelegationTest, AWriteDelegationGoesBackSoonAfterTheLastClose) {
  const std::array inodes{*lookup("g"), *lookup("h")};
  files->opener.release(open(*inodes[0], kMayWrite));
  files->opener.release(open(*inodes[1], kMayWrite));
  for (int count = 0; count < 10; ++count) {
    world.run_for(300ms);
    ASSERT_TRUE(inodes[1]->holds_write_delegation());
    files->opener.release(open(*inodes[1]));
  }
  EXPECT_FALSE(server->model.delegations.contains("g"));
  world.run_for(1s);
  EXPECT_FALSE(server->model.delegations.contains("h"));
  EXPECT_TRUE(file->inode->holds_write_delegation()) << "it is open";
}

TEST_F(DelegationTest, ASmallFileComesWithItsOpenUntilItChanges) {
  const InodePtr inode = *lookup("g");
  EXPECT_EQ(calls_for([&] { files->opener.release(open(*inode)); }), 1U);
  EXPECT_EQ(files->small_files.read(*inode, {0, 4096}).value().size(), 4096U);
  const client::AttributeChanges changes{.size = 6000};
  ASSERT_TRUE(run(files->attribute_writer.set_attributes(me, *inode, changes)));
  EXPECT_FALSE(files->small_files.read(*inode, {4096, 8192}));
}

TEST_F(DelegationTest, AnotherServerIsSentOneReadInACall) {
  const std::vector<client::SmallFiles::Wanted> wanted{{"g", *lookup("g")}, {"h", *lookup("h")}};
  EXPECT_EQ(calls_for([&] {
              EXPECT_TRUE(run(files->small_files.fetch(me, *files->inodes.root(), wanted)));
            }),
            2U);
}

struct OurServersDelegationTest : DelegationTest {
  OurServersDelegationTest() { claims.scope = "rpcrdma-1"; }
};

TEST_F(OurServersDelegationTest, FetchedFilesNeedNoFurtherCallAndOneFailureStopsNoOther) {
  claims.size = 100;
  std::vector<client::SmallFiles::Wanted> wanted;
  for (const char* name : {"g", "h", "i", "j"}) {
    wanted.push_back({name, *lookup(name)});
  }
  server->lies = {{Kind::status, number(Opcode::read), number(Status::io), 1, 0, 1}};
  EXPECT_EQ(calls_for([&] {
              EXPECT_EQ(
                  *run(files->small_files.fetch(me, *files->inodes.root(), wanted)),
                  (std::vector{wanted[0].inode, InodePtr(), wanted[2].inode, wanted[3].inode}));
            }),
            2U);
  EXPECT_EQ(calls_for([&] { files->opener.release(open(*wanted[3].inode)); }), 0U);
  EXPECT_EQ(files->small_files.read(*wanted[3].inode, {0, 4096}).value().size(), 100U);
  world.run_for(2s);
  EXPECT_EQ(runs(Opcode::close), 4U);
  claims.size = Claims().size;
}

TEST_F(DelegationTest, ANewFilesDataAndAttributesShareACallOnceTheServerHasAllowedThem) {
  EXPECT_EQ(calls_for([this] { EXPECT_EQ(close(unpack("g")), 0); }), 5U);
  EXPECT_EQ(calls_for([this] {
              OpenFilePtr made = unpack("h");
              EXPECT_EQ(made->inode->attributes().mode, S_IFREG | 0640);
              EXPECT_EQ(close(std::move(made)), 0);
            }),
            2U);
  const nfs::v4::Fattr& set = server->model.last_set;
  EXPECT_TRUE(set.mode == 0640U && set.owner && set.time_modify_set);

  server->lies = {{Kind::status, number(Opcode::setattr), number(Status::io), 2}};
  EXPECT_EQ(close(unpack("i")), EIO);
}

TEST_F(DelegationTest, ADeferredChangeKeepsItsPlaceAndWaitsOnlyAMoment) {
  EXPECT_EQ(close(unpack("g")), 0);
  OpenFilePtr made = unpack("h");
  ASSERT_TRUE(run(files->writer.write(nullptr, *made, 500, test::patterned(9, 1),
                                      client::Stability::unstable)));
  server->model.last_set = {};
  world.run_for(100ms);
  EXPECT_EQ(server->model.last_set.mode, 0640U);
  EXPECT_FALSE(server->model.last_set.time_modify_set) << "the write came later";
  EXPECT_EQ(close(std::move(made)), 0);

  claims.write_size = 60;
  const std::uint64_t before = runs(Opcode::setattr);
  made = unpack("i");
  server->lies = {{Kind::word, number(Opcode::write), 40, 1, 1, 1}};
  EXPECT_EQ(close(std::move(made)), 0);
  EXPECT_EQ(runs(Opcode::setattr) - before, 2U) << "the rest of a short write moves the time";
}

TEST_F(DelegationTest, AServerThatGrantsOneWithEveryOpenGetsThemBack) {
  claims.delegates = Claims::Delegates::always;
  const OpenFilePtr second = open(*file->inode, kMayRead | kMayWrite);
  ASSERT_TRUE(lock(second));
  recall("f");
  EXPECT_LT(calls_for([this] { world.run_for(20s); }), 10U);
  EXPECT_TRUE(server->model.delegations.empty());
  files->opener.release(second);
}

}  // namespace
}  // namespace rpcrdma::liar
