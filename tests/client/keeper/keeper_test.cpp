#include <fcntl.h>
#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <array>
#include <thread>

#include "client/fuse/kernel/blocking_jobs.hpp"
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

#ifndef __SANITIZE_THREAD__  // There every thread shares the descriptor table.
/// For the calling thread, as before Linux 5.9.
void take_close_range_away() {
  std::array<sock_filter, 4> filter{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                     BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_close_range, 0, 1),
                                     BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
                                     BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog program{filter.size(), filter.data()};
  ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  EXPECT_EQ(::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

/// The keeper learns of a worker's death by the link's closing.
TEST(Link, IsNotHeldByAThreadThatMayWaitForTheMount) {
  const UniqueFd kept(::open("/dev/null", O_RDONLY | O_CLOEXEC));
  const auto links = Link::make_pair();
  const int link = links->second.descriptor();
  for (const bool has_close_range : {true, false}) {
    std::thread([&] {
      if (!has_close_range) {
        take_close_range_away();
      }
      leave_descriptor_table({kept.get(), -1});
      EXPECT_GE(::fcntl(kept.get(), F_GETFD), 0);
      EXPECT_LT(::fcntl(link, F_GETFD), 0) << has_close_range;
    }).join();
    EXPECT_GE(::fcntl(link, F_GETFD), 0);
  }
}
#endif

/// A keeper of this release starts the programs of later ones with just this.
TEST(Handover, HasAFixedCommandLine) {
  CommandLine command{.source = "nas:/a", .mount_point = "/mnt", .option_list = ",soft,logfile=x"};
  command.options.log_file = "/var/x";
  const int arena = ::open("/dev/null", O_RDONLY);
  const std::vector<std::string> words =
      handover_invocation(Handover::Role::candidate, {"/sbin/m"}, 12, {.arena = arena}, command)
          .arguments;
  EXPECT_EQ(words, (std::vector<std::string>{"/sbin/m", "--take-over", "worker", "nas:/a", "/mnt",
                                             ",soft,logfile=x", "/var/x", "/sbin/m", "12", "-1",
                                             std::to_string(arena), "-1", "-1", "-1", "-1", "0"}));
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
