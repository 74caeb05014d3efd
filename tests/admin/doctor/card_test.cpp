// The card's checks on softrdma, and the process that bounds them. tests/system has them on verbs.

#include <gtest/gtest.h>
#include <unistd.h>

#include <csignal>
#include <map>

#include "admin/card/card_checks.hpp"
#include "admin/card/child_process.hpp"
#include "admin/probe/program.hpp"
#include "admin/probe/protocol.hpp"
#include "nfs/v3/procedures.hpp"
#include "rpcrdma/server.hpp"

namespace rpcrdma::diagnosis {
namespace {

using namespace std::chrono_literals;

class CardChecks : public testing::Test {
 protected:
  Url serve(Program probe) {
    server_.emplace(*loop_);
    Program nfs{.number = nfs::v3::Null::kProgram, .version = nfs::v3::Null::kVersion};
    nfs.procedures[0].handler = [this](Request request) {
      request.reply({});
      after_null_();
    };
    server_->serve(std::move(nfs));
    server_->serve(std::move(probe));
    return server_->listen({Transport::softrdma, "127.0.0.1", 0})->url;
  }

  /// The cause of each check that was run, which is empty if it passed.
  std::map<std::string_view, std::string_view> causes(const Url& url, bool loopback) {
    std::map<std::string_view, std::string_view> all;
    run_card_checks(
        runner_,
        {.url = url,
         .loopback = loopback,
         .client = {60s},
         .idle_time = 1ms,
         .measuring_time = 1ms},
        [](std::string_view) {},
        [&](std::string_view check, const Finding& finding) {
          if (finding.verdict != CheckStatus::skip) {
            all[check] = finding.cause;
          }
        });
    return all;
  }

  std::unique_ptr<EventLoop> loop_ = *EventLoop::create();
  LoopRunner runner_{*loop_};
  Task after_null_ = [] {};
  std::optional<Server> server_;
};

TEST_F(CardChecks, AFailedVerbIsNamedAndTheOthersAreStillTried) {
  Program probe = probe::make_program([](const Address&) { return true; });
  auto& sink = probe.procedures.at(probe::Sink::kNumber).handler;
  // Only in a Long Call does large data arrive inside the stream.
  sink = [honest = std::move(sink)](Request request) {
    if (request.arguments().stream.size() > 8192) {
      request.refuse(Refusal::server_fault);
    } else {
      honest(std::move(request));
    }
  };
  auto found = causes(serve(std::move(probe)), false);
  EXPECT_TRUE(found.contains("long_reply") && found.contains("read_rate"));
  std::erase_if(found, [](const auto& check) { return check.second.empty(); });
  EXPECT_EQ(found, (decltype(found){{"long_call", "verb_fails"}}));
}

TEST_F(CardChecks, AnAddressThatIsNotOursEndsTheTest) {
  EXPECT_EQ(causes({Transport::softrdma, "no address", 0}, true),
            (std::map<std::string_view, std::string_view>{{"connect", "cannot_listen"}}));
}

TEST_F(CardChecks, AConnectionThatDropsWhileIdleIsNoticed) {
  SyncClient client(runner_, serve({.number = 1}), {60s});
  EXPECT_EQ(check_idle(client, 1ms).verdict, CheckStatus::ok);

  after_null_ = [&] { server_->stop(60s, [] {}); };
  client.rpc_client().watch([&](const ConnectionEvent&) { runner_.interrupt(); });
  EXPECT_EQ(check_idle(client, 1h).cause, "idle_drop");
}

TEST(VerbNotices, EachIsGivenOnce) {
  VerbNotices notices;
  for (const char* event : {"verb_disabled", "closed", "probe_refused", "verb_disabled"}) {
    notices.write({.event = event, .message = "why"});
  }
  const std::vector<Finding> found = notices.take();
  ASSERT_EQ(found.size(), 2U);
  EXPECT_EQ(found[0].cause, "verb_disabled");
  EXPECT_EQ(found[1].cause, "probe_refused");
  EXPECT_TRUE(notices.take().empty());
}

TEST(ChildProcess, WhatItSentBeforeItDiedArrives) {
  std::vector<std::string> lines;
  const Result<void> ended = run_in_child(
      [](const LineSink& send) {
        send("one");
        send(std::string(10000, 'x'));
        (void)::raise(SIGKILL);
      },
      60s, [&](std::string_view line) { lines.emplace_back(line); });
  ASSERT_FALSE(ended);
  EXPECT_EQ(ended.error().message, "died of signal 9");
  EXPECT_EQ(lines, (std::vector<std::string>{"one", std::string(10000, 'x')}));
}

TEST(ChildProcess, OneThatHangsIsGivenUp) {
  const Result<void> ended =
      run_in_child([](const LineSink&) { (void)::raise(SIGSTOP); }, 50ms, [](std::string_view) {});
  ASSERT_FALSE(ended);
  EXPECT_EQ(ended.error().code, ErrorCode::timed_out);
}

}  // namespace
}  // namespace rpcrdma::diagnosis
