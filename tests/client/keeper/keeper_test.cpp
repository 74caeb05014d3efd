#include <fcntl.h>
#include <gtest/gtest.h>

#include "client/keeper/handover.hpp"
#include "client/keeper/restart_policy.hpp"

namespace rpcrdma::mount {
namespace {

using namespace std::chrono_literals;

TEST(RestartPolicy, PausesLongerAfterEachCrashAndForgetsThem) {
  RestartPolicy policy;
  TimePoint now(1h);
  policy.note_crash(now);
  EXPECT_EQ(policy.pause(now), 0s);
  for (unsigned crashes = 2; crashes < 100; ++crashes) {
    const Duration before = policy.pause(now);
    policy.note_crash(now += before);
    EXPECT_TRUE(policy.pause(now) > before || before == RestartPolicy::kLongestPause);
    EXPECT_EQ(policy.suspects_requests(now), crashes >= RestartPolicy::kCrashesForSuspicion);
  }
  EXPECT_EQ(policy.pause(now), RestartPolicy::kLongestPause);
  EXPECT_EQ(policy.pause(now + RestartPolicy::kCrashMemory), 0s);
}

TEST(RestartPolicy, FailedTakeoversCountUntilOneWorks) {
  RestartPolicy policy;
  const TimePoint now(1h);
  for (int count = 0; count < 20; ++count) {
    policy.note_failed_takeover();
  }
  EXPECT_EQ(policy.pause(now), RestartPolicy::kLongestPause);
  EXPECT_FALSE(policy.suspects_requests(now));
  policy.note_takeover();
  EXPECT_EQ(policy.pause(now), 0s);
}

TEST(Link, GivesTheLastNotesOfAPeerThatLeftOursUnread) {
  auto [ours, theirs] = *Link::make_pair();
  EXPECT_FALSE(ours.receive());
  ours.send({NoteKind::stop});
  const UniqueFd file(::open("/dev/null", O_RDONLY | O_CLOEXEC));
  theirs.send({NoteKind::finished, 32, "text"}, file.get());
  theirs = {};
  const std::optional<Note> note = ours.receive();
  ASSERT_TRUE(note);
  EXPECT_EQ(note->exit_code, 32);
  EXPECT_EQ(note->text, "text");
  EXPECT_TRUE(note->descriptor);
  EXPECT_TRUE(ours);
  EXPECT_FALSE(ours.receive());
  EXPECT_FALSE(ours);
}

/// A keeper of this release starts the programs of later ones with just this.
TEST(Handover, HasAFixedCommandLine) {
  CommandLine command{.source = "nas:/a", .mount_point = "/mnt", .option_list = ",soft,logfile=x"};
  command.options.log_file = "/var/x";
  const int arena = ::open("/dev/null", O_RDONLY);
  const std::vector<std::string> words =
      handover_invocation(Handover::Role::candidate, "/sbin/m", 12, {.arena = arena}, command)
          .arguments;
  EXPECT_EQ(words, (std::vector<std::string>{"/sbin/m", "--take-over", "worker", "nas:/a", "/mnt",
                                             ",soft,logfile=x", "/var/x", "/sbin/m", "12", "-1",
                                             std::to_string(arena), "-1", "-1"}));
  const std::vector<std::string_view> arguments(words.begin() + 1, words.end());
  const auto parsed = parse_handover(arguments);
  ASSERT_TRUE(parsed);
  EXPECT_EQ(parsed->first.holdings.arena.get(), arena);
  EXPECT_FALSE(parsed->first.holdings.device);
  EXPECT_TRUE(parsed->second.options.connect.rpc.max_retries);
  EXPECT_EQ(parsed->second.options.log_file, "/var/x");
  EXPECT_FALSE(parse_handover(std::span(arguments).first(5)));
}

}  // namespace
}  // namespace rpcrdma::mount
