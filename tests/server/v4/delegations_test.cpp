// Delegations, over real connections on loopback and with real leases.

#include <future>

#include "nfs/common/append.hpp"
#include "nfs/v3/procedures.hpp"
#include "served_fixture.hpp"
#include "server/vfs/identity.hpp"

namespace rpcrdma::server::test_v4 {
namespace {

using wire::DelegationType;
using wire::OpenClaimType;

class V4Delegations : public V4State {
 protected:
  void SetUp() override {
    if (!storage::can_act_as_others()) {
      GTEST_SKIP() << "needs root";
    }
    V4State::SetUp();
  }

  Peer& holder(const std::string& name = "holder") {
    Peer& peer = joined(name);
    peer.wants_delegations = true;
    return peer;
  }

  /// Makes a file, and leaves the peer with nothing but a delegation of it.
  Peer::Opened delegated(Peer& peer, std::uint32_t access, const std::string& name) {
    if (!fs::exists(top_ / name)) {
      std::ofstream(top_ / name) << "contents";
    }
    Peer::Opened opened = peer.open(root_, {.share_access = access, .name = name});
    EXPECT_EQ(opened.delegation.type,
              access == wire::kShareRead ? DelegationType::read : DelegationType::write)
        << name;
    EXPECT_EQ(peer.run<wire::Close>(opened.file, {.stateid = opened.state}).status, Status::ok);
    opened.state = opened.delegation.stateid;
    return opened;
  }

  void await_recall(Peer& peer, const Peer::Opened& held) {
    ASSERT_TRUE(test::run_until(*loop_, [&] {
      return std::ranges::count(peer.recalls, held.state,
                                &wire::callback::Recall::Arguments::stateid) > 0;
    }));
  }

  void return_on_recall(Peer& peer, const Peer::Opened& held) {
    await_recall(peer, held);
    EXPECT_EQ(peer.run<wire::Delegreturn>(held.file, held.state).status, Status::ok);
  }

  /// The monitor hears of files in order, so once a last one is recalled it has judged the others.
  void expect_no_recall(Peer& peer) {
    const std::size_t before = service_->report().delegation_counts.recalled;
    const std::string name = "sentinel" + std::to_string(before);
    const Peer::Opened last = delegated(peer, wire::kShareRead, name);
    fs::remove(top_ / name);
    return_on_recall(peer, last);
    EXPECT_EQ(peer.recalls.size(), 1U);
    EXPECT_EQ(service_->report().delegation_counts.recalled, 1U);
  }

  std::future<UniqueFd> open_locally(const std::string& name, int flags) const {
    return std::async(std::launch::async, [path = top_ / name, flags] {
      return UniqueFd(::open(path.c_str(), flags | O_CLOEXEC));
    });
  }

  /// A call waits only briefly, so on a slow machine it may have to be repeated.
  static Status outcome(Peer& peer, const Peer::Pending& pending, const Script& script) {
    Status status = peer.answer_to(pending).status();
    while (status == Status::delay) {
      status = peer.run(script).status();
    }
    return status;
  }

  /// A new connection for a session that a restart has kept.
  Peer& resumed(const wire::SessionId& session, std::uint32_t sequence) {
    Peer& peer = new_peer("holder");
    peer.session = session;
    peer.sequence = sequence;
    peer.wants_delegations = true;
    EXPECT_EQ(peer.send(Script().add<wire::BindConnToSession>({session})).status(), Status::ok);
    return peer;
  }

  static Status test_stateid(Peer& peer, const wire::Stateid& stateid) {
    return peer.run(Script().add<wire::TestStateid>({{stateid}}))
        .take<wire::TestStateid>()
        .status_codes.at(0);
  }

  static std::uint32_t status_flags(Peer& peer) {
    return peer.run(Script()).take<wire::Sequence>().status_flags;
  }
};

INSTANTIATE_TEST_SUITE_P(, V4Delegations, testing::Values(Transport::softrdma),
                         [](const auto& test) { return std::string(to_string(test.param)); });

TEST_P(V4Delegations, OneCompoundReadsManyFilesAndLeavesOnlyTheirDelegations) {
  constexpr std::size_t kFiles = 100;
  Peer& peer = holder();
  Script reads;
  for (std::size_t index = 0; index < kFiles; ++index) {
    std::ofstream(top_ / std::to_string(index)) << index;
    reads = Script(reads)
                .then(at(root_))
                .add<wire::Open>({.share_access = wire::kShareRead, .name = std::to_string(index)})
                .add<wire::Getfh>()
                .add<wire::Read>({wire::kCurrentStateid, 0, 100})
                .add<wire::Close>({.stateid = wire::kCurrentStateid});
  }
  Answer answer = peer.run(reads);
  ASSERT_EQ(answer.status(), Status::ok);
  Script returns;
  for (std::size_t index = 0; index < kFiles; ++index) {
    const wire::Stateid delegation = answer.take<wire::Open>().delegation.stateid;
    returns = Script(returns)
                  .then(at(answer.take<wire::Getfh>().file))
                  .add<wire::Delegreturn>(delegation);
    ASSERT_EQ(answer.take<wire::Read>().data.size(), std::to_string(index).size());
    answer.take<wire::Close>();
  }
  EXPECT_EQ(service_->report().open_count, 0U);
  EXPECT_EQ(service_->report().delegation_count, kFiles);
  EXPECT_EQ(peer.run(returns).status(), Status::ok);
  EXPECT_EQ(service_->report().delegation_count, 0U);
  EXPECT_TRUE(open_locally("0", O_WRONLY | O_NONBLOCK).get());
}

TEST_P(V4Delegations, NoneIsGrantedAgainstAWishAnotherOpenOrTheExport) {
  using Why = wire::WhyNoDelegation;
  Peer& peer = holder();
  const auto refusal = [&](std::uint32_t access) {
    const Peer::Opened opened = open(peer, access);
    EXPECT_EQ(opened.delegation.type, DelegationType::none_ext);
    peer.run<wire::Close>(opened.file, {.stateid = opened.state});
    return opened.delegation.why;
  };
  EXPECT_EQ(refusal(wire::kShareRead | wire::kWantNoDeleg), Why::not_wanted);
  UniqueFd local = open_locally("file", O_RDONLY).get();
  EXPECT_EQ(refusal(wire::kShareBoth | wire::kWantAnyDeleg), Why::contention);
  local = open_locally("file", O_WRONLY).get();
  EXPECT_EQ(refusal(wire::kShareRead | wire::kWantAnyDeleg), Why::contention);
  local.reset();
  Peer& other = joined("other");
  const Peer::Opened writing = open(other);
  EXPECT_EQ(refusal(wire::kShareRead | wire::kWantAnyDeleg), Why::contention);
  other.run<wire::Close>(writing.file, {.stateid = writing.state});
  ASSERT_TRUE(service_->store().reload(table("127.0.0.1(insecure,no_delegations)")));
  EXPECT_EQ(refusal(wire::kShareRead | wire::kWantAnyDeleg), Why::not_supp_ftype);
}

TEST_P(V4Delegations, AHoldersOwnChangesRecallNothing) {
  Peer& peer = holder();
  const Peer::Opened made =
      peer.open(root_, {.share_access = wire::kShareWrite,
                        .create = wire::CreateHow{.attributes = {.mode = 0444}},
                        .name = "new"});
  ASSERT_EQ(made.delegation.type, DelegationType::write);
  peer.run<wire::Close>(made.file, {.stateid = made.state});
  const wire::Stateid own = made.delegation.stateid;
  // A repeated append reads the file as well.
  const std::uint64_t at_end = nfs::Append::repeat(0).as_offset();
  EXPECT_EQ(peer.run<wire::Write>(made.file,
                                  {.stateid = own, .offset = at_end, .data = test::patterned(4, 1)})
                .status,
            Status::ok);
  const Peer::Opened reading = delegated(peer, wire::kShareRead, "file");
  const Peer::Opened writing = open(peer, wire::kShareBoth | wire::kWantWriteDeleg);
  EXPECT_EQ(writing.delegation.why, wire::WhyNoDelegation::not_supp_upgrade);
  EXPECT_EQ(write(peer, reading), Status::openmode);
  EXPECT_EQ(write(peer, writing), Status::ok);
  for (const Script& script :
       {at(made.file)
            .add<wire::Write>({.stateid = own, .data = test::patterned(9, 1)})
            .add<wire::Commit>(),
        at(made.file).add<wire::Setattr>({own, {.size = 3}}).add<wire::Read>({own, 0, 1}),
        at(made.file).add<wire::Setattr>(
            {own, {.mode = 0600, .time_modify_set = wire::SetTime{wire::Time{5, 0}}}}),
        at(made.file).add<wire::Savefh>().then(at(root_)).add<wire::Link>({"second"}),
        at(root_).add<wire::Savefh>().add<wire::Rename>({"new", "third"}),
        at(root_).add<wire::Remove>({"second"}).add<wire::Remove>({"third"}),
        at(made.file).add<wire::Delegreturn>(own)}) {
    EXPECT_EQ(peer.run(script).status(), Status::ok);
  }
  expect_no_recall(peer);
}

TEST_P(V4Delegations, AnotherClientsConflictingCallWaitsForTheReturn) {
  Peer& peer = holder();
  Peer& other = joined("other");
  using Call = std::function<Script(const std::string&, const wire::FileHandle&)>;
  const auto opening = [&](std::uint32_t access, std::uint32_t deny) -> Call {
    return [this, access, deny](auto& name, auto&) -> Script {
      return at(root_).add<wire::Open>({.share_access = access, .share_deny = deny, .name = name});
    };
  };
  const std::vector<std::pair<std::uint32_t, Call>> conflicts{
      {wire::kShareBoth, opening(wire::kShareRead, 0)},
      {wire::kShareRead, opening(wire::kShareWrite, 0)},
      {wire::kShareRead, opening(wire::kShareRead, wire::kShareRead)},
      {wire::kShareBoth,
       [](auto&, auto& file) -> Script { return at(file).template add<wire::Read>({{}, 0, 1}); }},
      {wire::kShareRead,
       [](auto&, auto& file) -> Script {
         return at(file).template add<wire::Setattr>({{}, {.mode = 0600}});
       }},
      {wire::kShareRead,
       [](auto&, auto& file) -> Script {
         return at(file).template add<wire::Lockt>({LockType::write, 0, 1});
       }},
      {wire::kShareRead,
       [&](auto& name, auto&) -> Script { return at(root_).add<wire::Remove>({name}); }},
      {wire::kShareRead,
       [&](auto& name, auto&) -> Script {
         return at(root_).add<wire::Savefh>().add<wire::Rename>({name, "moved"});
       }},
      {wire::kShareRead,
       [&](auto& name, auto&) -> Script {
         return at(root_).add<wire::Savefh>().add<wire::Rename>({"moved", name});
       }},
      {wire::kShareRead, [&](auto&, auto& file) -> Script {
         return at(file).template add<wire::Savefh>().then(at(root_)).template add<wire::Link>(
             {"link"});
       }}};
  for (std::size_t index = 0; index < conflicts.size(); ++index) {
    SCOPED_TRACE(index);
    const std::string name = std::to_string(index);
    const Peer::Opened held = delegated(peer, conflicts[index].first, name);
    const Script script = conflicts[index].second(name, held.file);
    const Peer::Pending pending = other.start(other.in_next_slot(script).encode(2));
    await_recall(peer, held);
    EXPECT_EQ(test_stateid(peer, held.state), Status::ok);
    EXPECT_TRUE(!*pending || Answer((**pending)->results.share()).status() == Status::delay);
    return_on_recall(peer, held);
    EXPECT_EQ(outcome(other, pending, script), Status::ok);
  }
  const Peer::Opened again = peer.open(root_, {.share_access = wire::kShareRead, .name = "4"});
  EXPECT_EQ(again.delegation.type, DelegationType::none) << "it is contended";
}

TEST_P(V4Delegations, ReadersShareAndAVersion3WriterRecallsThemAll) {
  Peer& first = holder("first");
  Peer& second = holder("second");
  const Peer::Opened one = delegated(first, wire::kShareRead, "file");
  const Peer::Opened two = delegated(second, wire::kShareRead, "file");
  std::optional<Status> status;
  const auto send = [&] {
    Call call = nfs::make_call<nfs::v3::Write>(
        {.file = nfs::v3::FileHandle(one.file.bytes()), .count = 4, .data = test::patterned(4, 1)});
    call.credentials = first.user;
    first.client().call(std::move(call), [&](const Result<Reply>& reply) {
      status = nfs::decode<nfs::v3::WriteResults>(reply->results)->status;
    });
  };
  send();
  return_on_recall(first, one);
  EXPECT_NE(status, Status::ok);
  return_on_recall(second, two);
  while (test::run_until(*loop_, [&] { return status.has_value(); }) && status == Status::jukebox) {
    status.reset();
    send();
  }
  EXPECT_EQ(status, Status::ok);
}

TEST_P(V4Delegations, ALocalOpenWaitsForTheHoldersDataAndLocks) {
  Peer& peer = holder();
  const Peer::Opened held = delegated(peer, wire::kShareBoth, "file");
  std::future<UniqueFd> local = open_locally("file", O_RDWR);
  await_recall(peer, held);
  const Peer::Opened claimed = peer.open(held.file, {.share_access = wire::kShareBoth,
                                                     .claim = OpenClaimType::deleg_cur_fh,
                                                     .delegate_stateid = held.state});
  EXPECT_EQ(peer.lock(claimed, LockType::write, 0, 1).status, Status::ok);
  EXPECT_EQ(write(peer, held), Status::ok);
  EXPECT_EQ(local.wait_for(Duration::zero()), std::future_status::timeout);
  return_on_recall(peer, held);
  std::array<std::byte, 4> seen{};
  EXPECT_EQ(::read(local.get().get(), seen.data(), seen.size()), 4);
  EXPECT_TRUE(test::same_bytes(seen, test::patterned(4, 1).bytes()));
  EXPECT_FALSE(lock_locally(F_WRLCK, 0, 1));
}

TEST_P(V4Delegations, ALocalChangeOfNameOrAttributesRecalls) {
  Peer& peer = holder();
  const std::vector<std::function<void(const fs::path&)>> changes{
      [](auto& path) { fs::permissions(path, fs::perms::owner_read); },
      [](auto& path) { fs::rename(path, path.string() + "moved"); },
      [](auto& path) { fs::create_hard_link(path, path.string() + "link"); },
      [](auto& path) { fs::last_write_time(path, fs::file_time_type()); },
      [](auto& path) { fs::remove(path); }};
  for (std::size_t index = 0; index < 2 * changes.size(); ++index) {
    SCOPED_TRACE(index);
    const std::string name = std::to_string(index);
    const bool writes = index % 2 == 1;
    const Peer::Opened held = delegated(peer, writes ? wire::kShareBoth : wire::kShareRead, name);
    EXPECT_TRUE(!writes || write(peer, held) == Status::ok);
    changes[index / 2](top_ / name);
    await_recall(peer, held);
    // The holder's programs may have it open, and keep it whatever became of its name.
    const Peer::Opened claimed = peer.open(held.file, {.share_access = wire::kShareRead,
                                                       .claim = OpenClaimType::deleg_cur_fh,
                                                       .delegate_stateid = held.state});
    return_on_recall(peer, held);
    EXPECT_EQ(peer.run<wire::Read>(held.file, {claimed.state, 0, 100}).data.size(), 8U);
  }
}

TEST_P(V4Delegations, AnotherClientIsToldTheHoldersSize) {
  Peer& peer = holder();
  Peer& other = joined("other");
  const Peer::Opened held = delegated(peer, wire::kShareBoth, "file");
  const wire::Bitmap wanted{wire::Attribute::change, wire::Attribute::size};
  const wire::Fattr before = peer.held_attributes =
      peer.run<wire::Getattr>(held.file, wanted).attributes;
  EXPECT_EQ(other.run<wire::Getattr>(held.file, wanted).attributes.size, 8U);
  peer.held_attributes = {.change = *before.change + 1, .size = 20};
  const wire::Fattr after = other.run<wire::Getattr>(held.file, wanted).attributes;
  EXPECT_EQ(after.size, 20U);
  EXPECT_GT(after.change, before.change);
  expect_no_recall(peer);
}

TEST_P(V4Delegations, OneThatIsNotReturnedIsRevokedUntilItIsFreed) {
  start(std::chrono::seconds(1));
  Peer& peer = holder();
  const Peer::Opened held = delegated(peer, wire::kShareBoth, "file");
  std::future<UniqueFd> local = open_locally("file", O_RDONLY);
  EXPECT_TRUE(
      test::run_until(*loop_, [&] { return service_->report().delegation_counts.revoked > 0; }));
  EXPECT_TRUE(local.get());
  EXPECT_EQ(log_->records("delegation_revoked").size(), 1U);
  EXPECT_EQ(write(peer, held), Status::deleg_revoked);
  EXPECT_EQ(status_flags(peer), wire::kSeqRecallableStateRevoked);
  EXPECT_EQ(peer.run(Script().add<wire::FreeStateid>(held.state)).status(), Status::ok);
  EXPECT_EQ(status_flags(peer), 0U);
}

TEST_P(V4Delegations, AReloadRecallsOnOtherTermsAndRevokesWhenBarred) {
  Peer& peer = holder();
  const auto reload = [&](const std::string& clients) {
    ASSERT_TRUE(service_->store().reload(table(clients)));
    service_->exports_changed();
  };
  const Peer::Opened held = delegated(peer, wire::kShareBoth, "file");
  reload("127.0.0.1(insecure,ro)");
  return_on_recall(peer, held);
  const Peer::Opened reading = delegated(peer, wire::kShareRead, "other");
  reload("192.0.2.1");
  EXPECT_TRUE(open_locally("file", O_RDONLY).get());
  EXPECT_TRUE(
      test::run_until(*loop_, [&] { return service_->report().delegation_counts.revoked > 0; }));
  EXPECT_EQ(test_stateid(peer, reading.state), Status::deleg_revoked);
}

TEST_P(V4Delegations, AHandoverKeepsThoseWhoseFilesHaveNotChanged) {
  Peer& before = holder();
  const Peer::Opened kept = delegated(before, wire::kShareBoth, "kept");
  const Peer::Opened changed = delegated(before, wire::kShareRead, "changed");
  ASSERT_EQ(write(before, kept), Status::ok);
  const auto [session, sequence] = std::pair(before.session, before.sequence);
  hand_over([&] { std::ofstream(top_ / "changed") << "other"; });
  Peer& peer = resumed(session, sequence);
  EXPECT_EQ(test_stateid(peer, changed.state), Status::deleg_revoked);
  EXPECT_EQ(write(peer, kept), Status::ok);
  std::future<UniqueFd> local = open_locally("kept", O_RDONLY);
  return_on_recall(peer, kept);
  EXPECT_TRUE(local.get());
}

TEST_P(V4Delegations, AfterACrashOnlyChangesToDelegatedFilesWaitForTheReclaim) {
  const Peer::Opened lost = delegated(holder(), wire::kShareBoth, "delegated");
  start();
  Peer& other = joined("other");
  EXPECT_EQ(open(other).status, Status::ok);
  const Script removal = at(root_).add<wire::Remove>({"delegated"});
  const Peer::Pending pending = other.start(other.in_next_slot(removal).encode(2));
  Peer& peer = new_peer("holder");
  peer.join();
  peer.wants_delegations = true;
  Peer::Opened held = peer.open(lost.file, {.share_access = wire::kShareBoth,
                                            .claim = OpenClaimType::previous,
                                            .delegate_type = DelegationType::write});
  ASSERT_EQ(held.delegation.type, DelegationType::write);
  EXPECT_EQ(peer.lock(held, LockType::write, 0, 1, true).status, Status::ok) << "it was local";
  peer.end_reclaims();
  held.state = held.delegation.stateid;
  EXPECT_TRUE(fs::exists(top_ / "delegated"));
  const auto has_ended = [&] { return !peer.recalls.empty() || pending->has_value(); };
  ASSERT_TRUE(test::run_until(*loop_, has_ended));
  EXPECT_EQ(peer.run<wire::Delegreturn>(held.file, held.state).status, Status::ok);
  EXPECT_EQ(outcome(other, pending, removal), Status::ok);
}

}  // namespace
}  // namespace rpcrdma::server::test_v4
