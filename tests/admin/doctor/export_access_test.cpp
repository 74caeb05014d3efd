// What is said of an export, for each way in which a server of another make can withhold it.

#include "admin/doctor/export_access.hpp"

#include <gtest/gtest.h>

#include "nfs/v3/mount.hpp"
#include "nfs/v3/procedures.hpp"
#include "rpcrdma/server.hpp"

namespace rpcrdma::diagnosis {
namespace {

namespace mount3 = nfs::mount3;
using nfs::Status;

/// A server that would give `/data` to anyone, until a test changes one of its answers.
class ExportAccess : public testing::Test {
 protected:
  ExportAccess() {
    answer<mount3::Mount>(mountd_, {});
    answer<nfs::v3::Fsinfo>(files_, {});
    answer<nfs::v3::Getattr>(files_, {.attributes = {.type = nfs::v3::FileType::directory}});
  }

  template <typename Procedure>
  static void answer(Program& program, const typename Procedure::Results& results) {
    program.procedures[Procedure::kNumber].handler = [results](Request request) {
      request.reply(nfs::encode(results));
    };
  }

  template <typename Procedure>
  static void refuse(Program& program, Refusal refusal) {
    program.procedures[Procedure::kNumber].handler = [refusal](Request request) {
      request.refuse(refusal);
    };
  }

  std::string_view cause(const std::string& path = "/data",
                         Duration timeout = std::chrono::minutes(1)) {
    server_.serve(std::move(mountd_));
    server_.serve(std::move(files_));
    Url url = server_.listen({Transport::tcp, "127.0.0.1", 0})->url;
    url.path = path;
    SyncClient client(runner_, url, {timeout});
    const auto opened = open_export(client);
    return opened ? "" : opened.error().cause;
  }

  std::unique_ptr<EventLoop> loop_ = *EventLoop::create();
  LoopRunner runner_{*loop_};
  std::vector<Request> ignored_;
  Server server_{*loop_};
  Program mountd_{mount3::kProgram, mount3::kVersion};
  Program files_{nfs::v3::kProgram, nfs::v3::kVersion};
};

TEST_F(ExportAccess, IsGiven) { EXPECT_EQ(cause(), ""); }

TEST_F(ExportAccess, HasAPathThatNoServerTakes) {
  EXPECT_EQ(cause(std::string(2000, '/')), "not_exported");
}

TEST_F(ExportAccess, IsOnlyForKerberos) {
  answer<mount3::Mount>(mountd_, {.auth_flavors = {390003}});
  EXPECT_EQ(cause(), "needs_kerberos");
}

TEST_F(ExportAccess, IsRefusedWithNoListToSayWhy) {
  answer<mount3::Mount>(mountd_, {.status = Status::acces});
  EXPECT_EQ(cause(), "client_refused");
}

TEST_F(ExportAccess, IsRefusedForTheCredentials) {
  refuse<mount3::Mount>(mountd_, Refusal::weak_credentials);
  EXPECT_EQ(cause(), "client_refused");
}

TEST_F(ExportAccess, IsMountedAndThenRefused) {
  refuse<nfs::v3::Getattr>(files_, Refusal::weak_credentials);
  EXPECT_EQ(cause(), "client_refused");
}

TEST_F(ExportAccess, FailsInTheFileSystem) {
  answer<nfs::v3::Getattr>(files_, {.status = Status::io});
  EXPECT_EQ(cause(), "export_error");
}

TEST_F(ExportAccess, FailsInTheServer) {
  refuse<nfs::v3::Fsinfo>(files_, Refusal::server_fault);
  EXPECT_EQ(cause(), "rpc_failed");
}

TEST_F(ExportAccess, IsPutOff) {
  answer<nfs::v3::Fsinfo>(files_, {.status = Status::jukebox});
  EXPECT_EQ(cause(), "export_stalled");
}

TEST_F(ExportAccess, HangsWhileTheServerAnswers) {
  files_.procedures[nfs::v3::Fsinfo::kNumber].handler = [this](Request request) {
    ignored_.push_back(std::move(request));
  };
  EXPECT_EQ(cause("/data", std::chrono::seconds(2)), "export_stalled");
}

}  // namespace
}  // namespace rpcrdma::diagnosis
