// A server like the kernel's, which leaves MOUNT to a daemon that only rpcbind can find.

#include <gtest/gtest.h>

#include "admin/doctor/export_access.hpp"
#include "client/connect/connect.hpp"
#include "nfs/v3/mount.hpp"
#include "nfs/v3/procedures.hpp"
#include "rpcrdma/server.hpp"
#include "testing/helpers.hpp"

namespace rpcrdma::diagnosis {
namespace {

class MountDaemon : public testing::Test {
 protected:
  using GetPort = nfs::Procedure<100000, 2, 3, std::uint32_t, std::uint32_t, 4>;

  void SetUp() override {
    if (!test::enter_private_network()) {
      GTEST_SKIP() << "a network of its own, for rpcbind's port, needs root";
    }
    Program files{nfs::v3::kProgram, nfs::v3::kVersion};
    always<nfs::v3::Fsinfo>(files, {});
    always<nfs::v3::Getattr>(files, {.attributes = {.type = nfs::v3::FileType::directory}});
    nfsd_.serve(std::move(files));
    ASSERT_TRUE(nfsd_.listen(url_));
  }

  template <typename Procedure>
  static void always(Program& program, const typename Procedure::Results& results) {
    program.procedures[Procedure::kNumber].handler = [results](Request request) {
      request.reply(nfs::encode(results));
    };
  }

  /// A server of one procedure.
  template <typename Procedure>
  void start(Server& server, std::uint16_t port, const typename Procedure::Results& results) {
    Program program{Procedure::kProgram, Procedure::kVersion};
    always<Procedure>(program, results);
    server.serve(std::move(program));
    ASSERT_TRUE(server.listen({Transport::tcp, url_.host, port}));
  }

  /// Both the doctor and a mount must say that. Empty text means success.
  void expect_said(std::string_view by_doctor, std::string_view by_mount) {
    SyncClient client(runner_, url_, {std::chrono::minutes(1)});
    const auto opened = open_export(client);
    EXPECT_EQ(opened ? "" : opened.error().cause, by_doctor.empty() ? "" : "no_mount_service");
    EXPECT_TRUE(opened || opened.error().detail.find(by_doctor) != std::string::npos)
        << opened.error().detail;

    std::optional<std::string> said;
    client::TaskGroup tasks(*loop_);
    tasks.spawn(mount(said));
    ASSERT_TRUE(test::run_until(*loop_, [&] { return said && tasks.empty(); }));
    EXPECT_EQ(said->empty(), by_mount.empty()) << *said;
    EXPECT_NE(said->find(by_mount), std::string::npos) << *said;
  }

  client::Async<void> mount(std::optional<std::string>& said) {
    client::ConnectSettings settings{.host = url_.host, .path = url_.path};
    settings.transport = Transport::tcp;
    settings.versions = {client::NfsVersion::v3};
    const Result<client::RemoteExport> attached = co_await client::connect_export(*loop_, settings);
    said = attached ? "" : attached.error().message;
  }

  std::unique_ptr<EventLoop> loop_ = *EventLoop::create();
  LoopRunner runner_{*loop_};
  Server nfsd_{*loop_};
  Server rpcbind_{*loop_};
  Server mountd_{*loop_};
  Url url_{Transport::tcp, "127.0.0.1", 2049, "/data"};
};

TEST_F(MountDaemon, CannotBeFoundWithoutRpcbind) {
  expect_said("rpcbind cannot be asked", "its rpcbind cannot be asked (Connection refused");
}

TEST_F(MountDaemon, IsNotRegistered) {
  start<GetPort>(rpcbind_, 111, 0);
  expect_said("rpcbind knows no version 3", "offers no MOUNT version 3");
}

TEST_F(MountDaemon, HasAPortThatCannotExist) {
  start<GetPort>(rpcbind_, 111, 65536 + 20048);
  start<nfs::mount3::Mount>(mountd_, 20048, {});
  expect_said("rpcbind knows no version 3", "offers no MOUNT version 3");
}

TEST_F(MountDaemon, IsRegisteredButDownAndThenStarts) {
  start<GetPort>(rpcbind_, 111, 20048);
  expect_said("at port 20048", "MOUNT failed on port 20048");
  start<nfs::mount3::Mount>(mountd_, 20048, {});
  expect_said("", "");
}

}  // namespace
}  // namespace rpcrdma::diagnosis
