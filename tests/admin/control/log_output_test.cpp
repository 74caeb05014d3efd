#include "admin/log/log_output.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <array>
#include <fstream>
#include <nlohmann/json.hpp>
#include <thread>

#include "admin/control/socket_location.hpp"
#include "support/printable.hpp"
#include "support/unique_fd.hpp"
#include "testing/helpers.hpp"

namespace rpcrdma::control {
namespace {

using namespace std::literals;
using Json = nlohmann::ordered_json;

const LogRecord kClosed{LogLevel::warn,
                        "closed",
                        "connection closed\n\x1b[2J",
                        {{"peer", "192.0.2.2:20049"}, {"errno", -110}}};

std::vector<std::string> lines_of(const std::string& path) {
  std::ifstream file(path);
  std::vector<std::string> lines;
  for (std::string line; std::getline(file, line);) {
    lines.push_back(line);
  }
  return lines;
}

class Log : public testing::Test {
 protected:
  std::shared_ptr<Logger> open(LogFormat format, LogLevel level = LogLevel::info) const {
    return *open_log({format, path, level});
  }

  /// Makes the log a pipe, which blocks for as long as the result is held and not read.
  UniqueFd unread_pipe() const {
    EXPECT_EQ(::mkfifo(path.c_str(), 0600), 0);
    return UniqueFd(::open(path.c_str(), O_RDONLY | O_NONBLOCK));
  }

  bool await(const std::function<bool()>& done) const {
    return test::run_until(**EventLoop::create(), done);
  }

  test::ScratchDirectory directory;
  std::string path = directory.path() / "log";
};

TEST_F(Log, JsonHasTheFourFieldsAndThenTheRecords) {
  open(LogFormat::json)->write(kClosed);
  const std::string line = lines_of(path).at(0);
  EXPECT_EQ(line.substr(line.find(',')),
            R"(,"level":"warn","event":"closed","msg":"connection closed\\x0a\\x1b[2J",)"
            R"("peer":"192.0.2.2:20049","errno":-110})");
}

TEST_F(Log, TextIsUtcTimeLevelAndMessage) {
  ::setenv("TZ", "EAST-9", 1);
  ::tzset();
  open(LogFormat::text)->write(kClosed);
  const std::string line = lines_of(path).at(0);
  std::tm time{};
  const char* rest = ::strptime(line.c_str(), "%Y-%m-%dT%H:%M:%S.", &time);
  ASSERT_NE(rest, nullptr) << line;
  EXPECT_LT(std::abs(::timegm(&time) - std::time(nullptr)), 600);
  EXPECT_STREQ(rest + 3, R"(Z warn  connection closed\x0a\x1b[2J)");
}

TEST_F(Log, AnyBytesGiveValidJson) {
  std::vector<std::string> texts{"\"}\\", "%v {}", std::string(100000, '\xe6')};
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    const Buffer bytes = test::patterned(seed, seed);
    texts.emplace_back(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }
  auto log = open(LogFormat::json);
  for (const std::string& text : texts) {
    log->write({LogLevel::info, "event", text, {{"name", text}}});
  }
  log.reset();
  const std::vector<std::string> lines = lines_of(path);
  ASSERT_EQ(lines.size(), texts.size());
  for (std::size_t index = 0; index < lines.size(); ++index) {
    const std::string& text = texts[index];
    const Json record = Json::parse(lines[index]);
    EXPECT_EQ(record["msg"], printable(text.size() > 4096 ? text.substr(0, 4096) + "..." : text));
    EXPECT_EQ(record["name"], record["msg"]);
  }
}

TEST_F(Log, AppendsAtOnceAndLeavesOutLowLevelsButNotARecovery) {
  std::ofstream(path) << "earlier\n";
  const auto log = open(LogFormat::text, LogLevel::warn);
  log->write({LogLevel::info, "connected", "first"});
  log->write({LogLevel::info, "connected", "back", {{"outage", "server"}, {"outage_ms", 5}}});
  ASSERT_TRUE(await([&] { return lines_of(path).size() >= 2; }));
  EXPECT_EQ(lines_of(path).at(0), "earlier");
  EXPECT_TRUE(lines_of(path).at(1).ends_with("back"));
}

TEST_F(Log, WhenBlockedItCountsDropsAndKeepsOutages) {
  constexpr int kChatter = 20000;
  const UniqueFd pipe = unread_pipe();
  auto log = open(LogFormat::json);
  for (int count = 0; count < kChatter; ++count) {
    log->write({LogLevel::info, "chatter", std::to_string(count)});
  }
  log->write({LogLevel::warn, "closed", "lost", {{"outage", "server"}}});

  std::map<std::string, int> counts;
  std::ifstream reader(path);
  for (std::string line; counts["chatter"] + counts["dropped"] + counts["closed"] <= kChatter &&
                         std::getline(reader, line);) {
    const Json record = Json::parse(line);
    ++counts[record["event"]];
    counts["dropped"] += record.value("dropped", 0);
  }
  EXPECT_EQ(counts["closed"], 1);
  EXPECT_GT(counts["dropped"], 0);
  EXPECT_EQ(counts["chatter"] + counts["dropped"], kChatter);
}

TEST_F(Log, ClosingGivesUpOnABlockedOutput) {
  const UniqueFd pipe = unread_pipe();
  auto log = open(LogFormat::text);
  for (int count = 0; count < 1000; ++count) {
    log->write({LogLevel::info, "chatter", std::to_string(count) + std::string(1000, 'x')});
  }
  log.reset();
  EXPECT_EQ(lines_of(path).size(), 1000U) << "its thread carries on once the pipe is read";
}

TEST_F(Log, AFullDiskCostsOnlyTheRecordsThatMetIt) {
  rlimit before{};
  ASSERT_EQ(::getrlimit(RLIMIT_FSIZE, &before), 0);
  const rlimit tiny{10, before.rlim_max};
  auto log = open(LogFormat::json);
  ::setrlimit(RLIMIT_FSIZE, &tiny);
  log->write(kClosed);
  const bool torn = await([&] { return std::filesystem::file_size(path) == 10; });
  ::setrlimit(RLIMIT_FSIZE, &before);
  ASSERT_TRUE(torn);
  log->write({LogLevel::info, "later", "later"});
  log.reset();
  // The first record is whole only if the limit was lifted between its two writes.
  const std::vector<std::string> lines = lines_of(path);
  std::string events;
  for (const std::string& line : lines) {
    events += Json::accept(line) ? Json::parse(line).value("event", "") + " " : "torn ";
  }
  EXPECT_TRUE(events == "torn later log_dropped " || events == "torn log_dropped later " ||
              events == "closed later ")
      << events;
}

TEST_F(Log, MistakesNameTheirRemedy) {
  EXPECT_EQ(*parse_log_format("journal"), LogFormat::journal);
  EXPECT_EQ(*parse_log_level("warn"), LogLevel::warn);
  EXPECT_TRUE(parse_log_format("xml").error().message.ends_with("text, json or journal"));
  EXPECT_TRUE(parse_log_level("loud").error().message.ends_with("warn or error"));
  EXPECT_EQ(open_log({.file = path + "/absent/log"}).error().number, ENOENT);
  EXPECT_EQ(open_log({LogFormat::journal, path}).error().code, ErrorCode::invalid_argument);
  unread_pipe();
  EXPECT_EQ(open_log({.file = path}).error().number, ENXIO) << "a pipe with no reader";
}

TEST_F(Log, ATeeFeedsBoth) {
  const auto first = std::make_shared<test::RecordingLogger>();
  const auto second = std::make_shared<test::RecordingLogger>();
  tee(first, second)->write(kClosed);
  EXPECT_EQ(test::field(first->records("closed").at(0), "errno"), "-110");
  EXPECT_EQ(test::field(second->records("closed").at(0), "errno"), "-110");
  EXPECT_EQ(tee(nullptr, second), second);
  EXPECT_EQ(tee(first, nullptr), first);
}

/// What a logger in the `journal` format sends to a socket of ours at `path`.
std::string datagram_sent_to(const std::filesystem::path& path) {
  std::filesystem::create_directories(path.parent_path());
  const UniqueFd socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0));
  const sockaddr_un address = *unix_address(path);
  EXPECT_EQ(::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
  (*open_log({LogFormat::journal}))->write(kClosed);
  std::array<char, 4096> bytes{};
  EXPECT_GT(::recv(socket.get(), bytes.data(), bytes.size() - 1, 0), 0);
  return bytes.data();
}

TEST(Journal, GetsNativeFieldsAndSyslogStandsInForIt) {
  // A thread of its own, because the private /run and /dev belong to it and to those it starts.
  std::jthread([] {
    if (::unshare(CLONE_NEWNS) != 0 ||
        ::mount("none", "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
        ::mount("tmpfs", "/run", "tmpfs", 0, nullptr) != 0 ||
        ::mount("tmpfs", "/dev", "tmpfs", 0, nullptr) != 0) {
      GTEST_SKIP() << "a private /run and /dev need root";
    }
    const std::string line = datagram_sent_to("/dev/log");
    EXPECT_TRUE(line.starts_with("<28>")) << line;
    EXPECT_TRUE(line.ends_with(R"(]: connection closed\x0a\x1b[2J)")) << line;
    const std::string entry = datagram_sent_to("/run/systemd/journal/socket");
    EXPECT_TRUE(
        entry.starts_with("MESSAGE=connection closed\\x0a\\x1b[2J\nPRIORITY=4\n"
                          "RPCRDMA_EVENT=closed\nRPCRDMA_PEER=192.0.2.2:20049\n"
                          "RPCRDMA_ERRNO=-110\nRPCRDMA_PEER_HOST=192.0.2.2\n"))
        << entry;
  }).join();
}

}  // namespace
}  // namespace rpcrdma::control
