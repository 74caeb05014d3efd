// Transfers with servers that have no probe, or a faulty one, over loopback.

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <map>

#include "admin/bench/workload.hpp"
#include "admin/doctor/run_checks.hpp"
#include "admin/probe/program.hpp"
#include "admin/probe/protocol.hpp"
#include "nfs/v3/procedures.hpp"
#include "server/service/file_service.hpp"
#include "testing/helpers.hpp"

namespace rpcrdma::diagnosis {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

Program open_probe() {
  return probe::make_program([](const Address&) { return true; });
}

/// A probe at which `meddle` gets the calls of one procedure that move at least `least` bytes.
template <typename Procedure>
Program faulty_probe(std::size_t least, Function<void(Request)> meddle) {
  Program program = open_probe();
  auto& handler = program.procedures.at(Procedure::kNumber).handler;
  handler = [least, honest = std::move(handler), faulty = std::move(meddle)](Request request) {
    XdrReader arguments(request.arguments());
    arguments.get_u64();
    (arguments.get_u32() >= least ? faulty : honest)(std::move(request));
  };
  return program;
}

class Transfers : public testing::Test {
 protected:
  void SetUp() override {
    fs::create_directory(top_);
    fs::permissions(top_, fs::perms::all);
  }

  void serve(const std::string& access, std::optional<Program> probe = {}) {
    server_.reset();
    service_.reset();
    const auto exports = storage::parse_exports(
        top_.string() + " 127.0.0.1(insecure,no_root_squash," + access + ")", "exports");
    service_.emplace(*storage::FileStore::open(exports.table, {scratch_.path() / "state"}),
                     server::ServiceOptions());
    server_.emplace(*loop_);
    service_->serve_on(*server_);
    if (probe) {
      server_->serve(std::move(*probe));
    }
    url_ = server_->listen({Transport::softrdma, "127.0.0.1", 0})->url;
    url_.path = top_;
  }

  /// `after` hears the name of each check that ends.
  std::map<std::string_view, Finding> findings(Duration timeout = 60s,
                                               const Function<void(std::string_view)>& after = {}) {
    std::map<std::string_view, Finding> all;
    run_checks(runner_, url_, {timeout}, [&](std::string_view check, const Finding& finding) {
      all[check] = finding;
      if (after) {
        after(check);
      }
    });
    return all;
  }

  /// Changes a byte of the export's only file.
  void damage_scratch_file() const {
    std::fstream file(fs::directory_iterator(top_)->path());
    const int byte = file.get();
    file.seekp(0).put(static_cast<char>(~byte));
  }

  Function<void(Request)> hoard() {
    return [this](Request request) { unanswered_.push_back(std::move(request)); };
  }

  test::ScratchDirectory scratch_;
  fs::path top_ = scratch_.path() / "top";
  std::unique_ptr<EventLoop> loop_ = *EventLoop::create();
  LoopRunner runner_{*loop_};
  std::vector<Request> unanswered_;
  std::optional<server::FileService> service_;
  std::optional<Server> server_;
  Url url_;
};

TEST_F(Transfers, TheProbeBoundsWhatItGivesAndChecksWhatItTakes) {
  serve("ro", open_probe());
  SyncClient client(runner_, url_, {60s});
  EXPECT_EQ(client.ask<probe::Source>({0, probe::kMaxSize + 1}).error().code,
            ErrorCode::bad_arguments);
  EXPECT_EQ(client.call({probe::kProgram, probe::kVersion, probe::Sink::kNumber}).error().code,
            ErrorCode::bad_arguments);

  const Buffer data = Buffer::copy_of(Payloads().at(5, 70000).bytes());
  EXPECT_EQ(client.ask<probe::Sink>({5, data.share()})->damage, std::nullopt);
  const Buffer damaged = Buffer::copy_of(data.bytes());
  damaged.bytes()[69999] ^= std::byte{1};
  EXPECT_EQ(client.ask<probe::Sink>({5, damaged.share()})->damage, 69999);
}

TEST_F(Transfers, AStrangerGetsNothingFromTheProbe) {
  serve("ro", probe::make_program([](const Address&) { return false; }));
  SyncClient client(runner_, url_, {60s});
  EXPECT_EQ(client.ask<probe::Source>({0, 1}).error().code, ErrorCode::denied);
  EXPECT_EQ(client.ask<probe::Sink>({}).error().code, ErrorCode::denied);
}

TEST_F(Transfers, WrongBytesAreCorruption) {
  serve("ro", faulty_probe<probe::Source>(5000, [](Request request) {
          const auto wanted = nfs::decode<probe::SourceArguments>(request.arguments()).value();
          request.reply(
              nfs::encode(probe::SourceResults{Payloads().at(wanted.position + 1, wanted.size)}));
        }));
  EXPECT_EQ(findings().at("large_read").cause, "corruption");

  SyncClient client(runner_, url_, {60s});
  const auto target = *choose_target(client, {});
  EXPECT_EQ(
      measure(client, target.get(), {TransferDirection::read, 8192, 4}, 1h, {}).error().number,
      EILSEQ);
}

TEST_F(Transfers, SilenceIsExplainedByWhatElsePasses) {
  serve("ro", faulty_probe<probe::Sink>(5000, hoard()));
  EXPECT_EQ(findings(2s).at("large_write").cause, "rdma_read_fails");
  serve("ro", faulty_probe<probe::Source>(kMaxTransferSize, hoard()));
  EXPECT_EQ(findings(2s).at("large_read").cause, "lossy_path");
}

TEST_F(Transfers, AScratchFileIsComparedAndRemoved) {
  serve("rw");
  EXPECT_EQ(findings().at("large_read").detail,
            "12287 bytes to 1 MiB, verified with a scratch file");
  EXPECT_TRUE(fs::is_empty(top_));

  const auto damaged = findings(60s, [&](std::string_view check) {
    if (check == "large_write") {
      damage_scratch_file();
    }
  });
  EXPECT_EQ(damaged.at("large_read").cause, "corruption");
  EXPECT_TRUE(fs::is_empty(top_));

  const auto interrupted = findings(60s, [&](std::string_view check) {
    if (check == "small_read") {
      runner_.interrupt();
    }
  });
  EXPECT_EQ(interrupted.at("large_write").cause, "interrupted");
  EXPECT_TRUE(fs::is_empty(top_));
}

TEST_F(Transfers, WritesToAScratchFileAreReadBack) {
  serve("rw");
  SyncClient client(runner_, url_, {60s});
  const auto target = *choose_target(client, *open_export(client));
  for (const TransferDirection direction : {TransferDirection::read, TransferDirection::write}) {
    EXPECT_GE(measure(client, target.get(), {direction, 5001, 20}, 1ms, {})->latencies.count(), 20);
  }
  damage_scratch_file();
  EXPECT_EQ(target->read_back().error().number, EILSEQ);
}

TEST_F(Transfers, AReadOnlyExportIsOnlyRead) {
  serve("ro");
  auto found = findings();
  EXPECT_EQ(found.at("large_write").verdict, CheckStatus::ok);
  EXPECT_EQ(found.at("small_read").verdict, CheckStatus::skip);

  fs::create_directory(top_ / "below");
  std::ofstream(top_ / "below" / "data") << std::string(20000, 'x');
  found = findings();
  EXPECT_EQ(found.at("large_read").detail,
            "12287 bytes to 20000 bytes, carried but not compared, with no scratch file "
            "(Read-only file system)");

  url_.path.clear();
  EXPECT_EQ(findings().at("large_read").verdict, CheckStatus::skip);
}

TEST_F(Transfers, AnotherRpcServiceIsNotNfs) {
  server_.emplace(*loop_);
  url_ = server_->listen({Transport::tcp, "127.0.0.1", 0})->url;
  EXPECT_EQ(findings().at("rpc").cause, "not_nfs");
  server_.emplace(*loop_);
  server_->serve({nfs::v3::kProgram, 4});
  url_ = server_->listen({Transport::tcp, "127.0.0.1", 0})->url;
  EXPECT_EQ(findings().at("rpc").cause, "no_nfs_v3");
}

TEST_F(Transfers, AServerThatMovesTooLittleOrStallsIsNamed) {
  serve("ro", faulty_probe<probe::Source>(5000, [](Request request) {
          const auto wanted = nfs::decode<probe::SourceArguments>(request.arguments()).value();
          request.reply(nfs::encode(probe::SourceResults{Payloads().at(wanted.position, 1)}));
        }));
  EXPECT_EQ(findings().at("large_read").cause, "transfer_refused");
  serve("ro", faulty_probe<probe::Sink>(1, hoard()));
  EXPECT_EQ(findings(2s).at("small_write").cause, "export_stalled");
}

TEST_F(Transfers, AScratchFileThatCannotBeRemovedIsNamed) {
  serve("rw");
  std::string name;
  const auto found = findings(60s, [&](std::string_view check) {
    if (check == "large_read") {
      name = fs::directory_iterator(top_)->path().filename();
      fs::remove(top_ / name);
      fs::create_directory(top_ / name);
    }
  });
  EXPECT_EQ(found.at("clean_up").cause, "scratch_file_left");
  EXPECT_NE(found.at("clean_up").detail.find(name), std::string::npos);
}

}  // namespace
}  // namespace rpcrdma::diagnosis
