// Who is served, and that those who must wait hold up nobody else.

#include <gtest/gtest.h>

#include <thread>

#include "../exports/fake_name_service.hpp"
#include "nfs/v3/mount.hpp"
#include "nfs/v3/procedures.hpp"
#include "rpcrdma/client.hpp"
#include "server/service/file_service.hpp"
#include "server/vfs/identity.hpp"
#include "server/workers/worker_pool.hpp"
#include "stoppable_file_system.hpp"
#include "testing/helpers.hpp"

namespace rpcrdma::server {
namespace {

using nfs::Status;
using nfs::mount3::Mount;
using nfs::v3::Getattr;
using Health = storage::FakeNameService::Health;

class Access : public testing::Test {
 protected:
  using Statuses = std::shared_ptr<std::vector<Status>>;

  Access() {
    std::filesystem::create_directory(a_);
    std::filesystem::create_directory(b_);
    names_->add_host("node.example.org", "127.0.0.1");
  }
  ~Access() override { names_->set(Health::up); }

  storage::ExportTable table(const std::string& a_clients, const std::string& b_clients) {
    const auto line = [](const std::string& path, const std::string& clients) {
      return clients.empty() ? "" : path + " -rw,insecure " + clients + "\n";
    };
    auto parsed =
        storage::parse_exports(line(a_, a_clients) + line(b_, b_clients), "exports", names_);
    EXPECT_TRUE(parsed.errors.empty()) << parsed.errors.front();
    return parsed.table;
  }

  void start(const std::string& a_clients, const std::string& b_clients, bool manage_gids = false) {
    client_.reset();
    server_.reset();
    service_.reset();
    auto store = storage::FileStore::open(table(a_clients, b_clients),
                                          {.state_directory = scratch_.path() / "state",
                                           .logger = log_,
                                           .manage_gids = manage_gids,
                                           .names = names_});
    service_.emplace(*std::move(store), ServiceOptions{.logger = log_});
    server_.emplace(*loop_);
    service_->serve_on(*server_);
    client_.emplace(*loop_, server_->listen({Transport::softrdma, "127.0.0.1", 0})->url);
  }

  bool reload(const std::string& a_clients, const std::string& b_clients) {
    return static_cast<bool>(service_->store().reload(table(a_clients, b_clients)));
  }

  template <typename Wire>
  void send(const typename Wire::Arguments& arguments,
            const std::function<void(typename Wire::Results)>& take) {
    Call call = nfs::make_call<Wire>(arguments);
    call.credentials = me_;
    client_->call(std::move(call), [take](Result<Reply> reply) {
      if (reply) {
        take(nfs::decode<typename Wire::Results>(reply->results).value());
      }
    });
  }

  template <typename Wire>
  Statuses send_many(const typename Wire::Arguments& arguments, int count) {
    const auto statuses = std::make_shared<std::vector<Status>>();
    while (count-- > 0) {
      send<Wire>(arguments,
                 [statuses](const auto& results) { statuses->push_back(results.status); });
    }
    return statuses;
  }

  void await(const Statuses& statuses, std::size_t count) {
    ASSERT_TRUE(test::run_until(*loop_, [&] { return statuses->size() >= count; }))
        << log_->transcript();
  }

  template <typename Wire>
  typename Wire::Results call(const typename Wire::Arguments& arguments) {
    std::optional<typename Wire::Results> results;
    send<Wire>(arguments, [&](auto got) { results = std::move(got); });
    EXPECT_TRUE(test::run_until(*loop_, [&] { return results.has_value(); })) << log_->transcript();
    return std::move(results.value());
  }

  std::string last_refusal() const {
    const auto refusals = log_->records("refused");
    return refusals.empty() ? "" : test::field(refusals.back(), "reason");
  }

  test::ScratchDirectory scratch_;
  std::string a_ = scratch_.path() / "a";
  std::string b_ = scratch_.path() / "b";
  std::shared_ptr<storage::FakeNameService> names_ = std::make_shared<storage::FakeNameService>();
  std::shared_ptr<test::RecordingLogger> log_ = std::make_shared<test::RecordingLogger>();
  std::unique_ptr<EventLoop> loop_ = *EventLoop::create();
  std::optional<FileService> service_;
  std::optional<Server> server_;
  std::optional<Client> client_;
  Credentials me_{1000, 1000};
};

TEST_F(Access, AReloadBindsAConnectedClientAtOnce) {
  start("127.0.0.1", "*");
  const auto a = call<Mount>({a_}).fhandle;
  const auto b = call<Mount>({b_}).fhandle;
  ASSERT_TRUE(reload("127.0.0.2", "*(ro)"));
  EXPECT_EQ(call<Getattr>(a).status, Status::acces);
  EXPECT_EQ(last_refusal(), "not_listed");
  EXPECT_EQ(call<nfs::v3::Remove>({b, "name"}).status, Status::rofs);
  ASSERT_TRUE(reload("", "*"));
  EXPECT_EQ(call<Getattr>(a).status, Status::stale);
  EXPECT_EQ(last_refusal(), "unknown_export");
  ASSERT_TRUE(reload("*", "*"));
  EXPECT_EQ(call<Getattr>(a).status, Status::ok);
}

TEST_F(Access, AReloadThatFailsHalfWayChangesNothing) {
  start("*", "");
  const auto a = call<Mount>({a_}).fhandle;
  const auto next = table("127.0.0.2", "*");
  std::filesystem::remove(b_);
  EXPECT_FALSE(service_->store().reload(next));
  EXPECT_EQ(call<Getattr>(a).status, Status::ok);
}

TEST_F(Access, AHandleOfAnotherExportIsRefusedEvenIfRelabelled) {
  start("*", "*");
  const auto a = call<Mount>({a_}).fhandle;
  const auto b = call<Mount>({b_}).fhandle;
  ASSERT_TRUE(reload("*", "127.0.0.2"));
  EXPECT_EQ(call<Getattr>(b).status, Status::acces);
  EXPECT_EQ(call<Mount>({b_}).status, Status::acces);
  EXPECT_NE(call<nfs::v3::Rename>({{a, "x"}, {b, "x"}}).status, Status::ok);

  std::vector<std::byte> forged(b.bytes().begin(), b.bytes().end());
  std::ranges::copy(a.bytes().subspan(4, 8), forged.begin() + 4);  // The export's id.
  const storage::NfsCaller caller{*Address::parse("127.0.0.1", 700), me_};
  EXPECT_EQ(service_->store().attributes(caller, forged).error().number, ESTALE);
  EXPECT_EQ(last_refusal(), "bad_handle");
}

TEST_F(Access, ADirectoryIsNotInAnExportThatItsNameOnlyBeginsWith) {
  start("*", "");
  std::filesystem::create_directory(a_ + "2");
  EXPECT_EQ(call<Mount>({a_ + "2"}).status, Status::acces);
  EXPECT_EQ(last_refusal(), "not_exported");
}

TEST_F(Access, SlowDnsHoldsUpOnlyThoseWhoNeedItAndRefusesNobody) {
  start("*.example.org", "127.0.0.1 *.example.org");
  const auto a = call<Mount>({a_}).fhandle;
  ASSERT_TRUE(reload("*.example.org", "127.0.0.1 *.example.org"));
  names_->set(Health::stuck);
  const std::size_t asked = names_->queries();
  const auto calls = send_many<Getattr>(a, 200);
  const auto mounts = send_many<Mount>({a_}, 1);
  EXPECT_EQ(call<Getattr>(call<Mount>({b_}).fhandle).status, Status::ok);
  await(calls, 199);
  EXPECT_EQ(*calls, std::vector(199, Status::jukebox));
  EXPECT_TRUE(mounts->empty());
  EXPECT_EQ(names_->queries(), asked + 1);

  names_->set(Health::up);
  await(calls, 200);
  await(mounts, 1);
  EXPECT_EQ(calls->back(), Status::ok);
  EXPECT_EQ(mounts->back(), Status::ok);
}

TEST_F(Access, GroupsCanBeLookedUpOnTheServer) {
  if (!storage::can_act_as_others()) {
    GTEST_SKIP() << "acting as other users needs root";
  }
  ASSERT_EQ(::chown(a_.c_str(), 0, 5039) | ::chmod(a_.c_str(), 0750), 0);
  for (std::uint32_t group = 5000; group < 5040; ++group) {
    names_->groups[1000].push_back(group);
  }
  start("*", "", true);
  const auto a = call<Mount>({a_}).fhandle;
  const auto look = [&] { return call<nfs::v3::Lookup>({a, "."}).status; };
  EXPECT_EQ(look(), Status::ok);
  me_ = {1001, 1001, {5039}};
  EXPECT_EQ(look(), Status::acces) << "the groups that it claims do not count";
  names_->set(Health::down);
  me_ = {1002, 1002, {5039}};
  EXPECT_EQ(look(), Status::jukebox);
  EXPECT_EQ(last_refusal(), "lookup_failed");
  me_ = {1000, 1000};
  EXPECT_EQ(look(), Status::ok) << "the answer is remembered";
}

TEST_F(Access, AHungExportHoldsUpNoCallMountOrReloadOfAnother) {
  std::optional<StoppableFileSystem> hanging(a_);
  if (!hanging->running()) {
    GTEST_SKIP() << "mounting a FUSE file system needs root";
  }
  start("*", "*");
  const auto a = call<Mount>({a_}).fhandle;
  ASSERT_EQ(call<Getattr>(a).status, Status::ok);
  hanging->stop();

  const auto few = send_many<Getattr>(a, 2);
  EXPECT_EQ(call<Getattr>(call<Mount>({b_}).fhandle).status, Status::ok);
  EXPECT_TRUE(few->empty());

  // Enough to fill the connection. One on RDMA may have too few credits even to fill the workers.
  client_.emplace(*loop_, server_->listen({Transport::tcp, "127.0.0.1", 0})->url);
  const auto reads = send_many<nfs::v3::Read>({a, 0, 4096}, 400);
  await(reads, 400 - 32);
  EXPECT_EQ(*reads, std::vector(400 - 32, Status::jukebox));
  EXPECT_EQ(last_refusal(), "export_busy");
  const auto mounts = send_many<Mount>({a_}, 2);
  const auto b = call<Mount>({b_}).fhandle;
  EXPECT_EQ(call<Getattr>(b).status, Status::ok);
  ASSERT_TRUE(reload("127.0.0.2", "*"));
  EXPECT_EQ(call<Getattr>(a).status, Status::acces);
  EXPECT_EQ(call<Getattr>(b).status, Status::ok);
  EXPECT_TRUE(mounts->empty());

  hanging.reset();
  await(reads, 400);
  await(mounts, 2);
}

}  // namespace
}  // namespace rpcrdma::server
