// How rpcrdmad reads its config file and flags, and how it words each mistake.

#include <gtest/gtest.h>

#include <fstream>
#include <regex>

#include "server/config/command_line.hpp"
#include "server/config/keys.hpp"
#include "server/config/loading.hpp"
#include "server/config/sizing.hpp"
#include "support/printable.hpp"
#include "testing/helpers.hpp"

namespace rpcrdma::rpcrdmad {
namespace {

using Strings = std::vector<std::string>;

struct Mistake {
  std::string input;
  std::string pattern;  ///< A regular expression that the one error must contain.
};

class Config : public testing::Test {
 protected:
  static LoadedSettings load(const Strings& flags) {
    std::vector<const char*> argv{"rpcrdmad", "--exports", "exports"};
    for (const std::string& flag : flags) {
      argv.push_back(flag.c_str());
    }
    return load_settings(*parse_command_line(static_cast<int>(argv.size()), argv.data()));
  }

  LoadedSettings load_text(std::string_view text) const {
    std::ofstream(file_) << text;
    return load({"--config", file_});
  }

  static void expect_one_error(const Strings& errors, const std::string& pattern) {
    ASSERT_EQ(errors.size(), 1U) << pattern;
    const std::string line = printable(errors.front());
    EXPECT_TRUE(std::regex_search(line, std::regex(pattern))) << line << "\nlacks " << pattern;
  }

  test::ScratchDirectory scratch_;
  const std::string file_ = scratch_.path() / "test.conf";
};

TEST_F(Config, ReadsWhatEditorsWrite) {
  const auto [settings, errors] = load_text(
      "\xef\xbb\xbftos=106\r\n\r\n\tmanage-gids\t=\tYes  # why\r\nlog-file = \"/run/a #b\" # c\r"
      "control = /run/d#e\nrdma-secure=n");
  EXPECT_EQ(errors, Strings());
  Strings read;
  for (const auto& [key, value] : settings.from_config) {
    read.push_back(std::string(key->name) + " = " + value);
  }
  EXPECT_EQ(read, (Strings{"tos = 106", "manage-gids = Yes", "log-file = /run/a #b",
                           "control = /run/d#e", "rdma-secure = n"}));
}

TEST_F(Config, SetsWhatTheCardIsAskedFor) {
  const auto server = [&](const std::string& text) { return load_text(text).settings.server; };
  EXPECT_TRUE(server("").relaxed_ordering);
  EXPECT_FALSE(server("relaxed-ordering = no").relaxed_ordering);
  EXPECT_EQ(server("remote-invalidation = auto").remote_invalidation, std::nullopt);
  EXPECT_EQ(server("remote-invalidation = on").remote_invalidation, true);
  EXPECT_EQ(server("remote-invalidation = off").remote_invalidation, false);
}

TEST_F(Config, ThreadsAndTheirMemorySuitTheMachineUnlessTheyAreSet) {
  const auto sized = [&](const std::string& text, std::size_t processors, std::size_t gibibytes) {
    const ServerOptions options =
        sized_for_machine(load_text(text).settings, {processors, gibibytes << 30});
    return std::to_string(options.threads) + " " + std::to_string(options.memory_budget >> 20);
  };
  EXPECT_EQ(sized("", 1, 1), "1 256");
  EXPECT_EQ(sized("threads = auto", 16, 512), "16 2048");
  EXPECT_EQ(sized("", 256, 64), "64 4096");
  EXPECT_EQ(sized("threads = 3", 256, 64), "3 384");
  EXPECT_EQ(sized("memory-budget = 8M", 16, 512), "16 8");
  expect_one_error(load_text("threads = 0").errors, "not auto, or a number from 1 to 1024");
}

TEST_F(Config, DefaultThreadsFitTheLimitOnDescriptors) {
  const auto threads = [&](const std::string& text, std::size_t descriptors) {
    return sized_for_machine(load_text(text).settings, {64, 0, descriptors}).threads;
  };
  EXPECT_EQ(threads("", 100), 1U);
  EXPECT_EQ(threads("", 1024), 8U);
  EXPECT_EQ(threads("", 8192), 64U);
  EXPECT_EQ(threads("threads = 16", 1024), 16U);
}

TEST_F(Config, EachMistakeInALineIsExplained) {
  const std::vector<Mistake> mistakes{
      {"log-levle = debug", "2: unknown key 'log-levle'; did you mean 'log-level'"},
      {"MEMORY_BUDGET = 1G", "2: .*did you mean 'memory-budget'"},
      {"--listen=tcp://[::]", "2: .*did you mean 'listen'"},
      {"vers3 = y", "2: unknown key 'vers3'; the keys are exports, listen"},
      {"rdma-port=20049", "2: unknown key 'rdma-port'; .*'listen = rdma://"},
      {"state-dir = ~/state", "2: state-dir: ~ is not expanded"},
      {"tos = 256", "2: tos: '256' is not a number from 0 to 255"},
      {"tos = 1\ntos = 2", "3: tos is set on line 2 too"},
      {"lease-time = 0", "2: lease-time: '0' is not .* from 1 to 3600"},
      {"remote-invalidation = maybe", "2: .*not auto, on or off"},
      {"tos =", "2: tos has no value"},
      {"manage-gids", "2: write .* as KEY = VALUE"},
      {"manage-gids = maybe", "2: .*not yes or no"},
      {"listen = tcp://[::] rdma://[::]", "2: .*repeat 'listen'"},
      {"log-file = \"/a", "2: the quote is never closed"},
      {"log-file =\xc2\xa0/a", "2: replace the no-break space"},
      {"[nfsd]", "2: .*no sections"},
      {"/srv 192.0.2.1(rw,fsid=1)", "2: .*move it to the exports file"},
      {"\x1b[2J = 1", "2: unknown key ..x1b"},
  };
  for (const auto& [line, pattern] : mistakes) {
    expect_one_error(load_text("# A comment\n" + line + "\n").errors,
                     "^[^:]*/test.conf:" + pattern);
  }
}

TEST_F(Config, AFileThatCannotBeReadIsExplained) {
  const std::vector<Mistake> mistakes{
      {"/dev/zero", "not plain text"},
      {scratch_.path() / "missing", "cannot read the config file .*/missing: No such file"},
      {scratch_.path(), "cannot read the config file .*Is a directory"},
  };
  for (const auto& [path, pattern] : mistakes) {
    expect_one_error(load({"--config", path}).errors, pattern);
  }
}

TEST_F(Config, TwoSettingsCannotShareAPort) {
  expect_one_error(
      load({"--listen=tcp://0.0.0.0:3001", "--listen=softrdma://127.0.0.1:3001"}).errors,
      "listen softrdma://127.0.0.1:3001 needs the port of listen tcp://0.0.0.0:3001");
  expect_one_error(load({"--listen=tcp://127.0.0.1", "--metrics=127.0.0.1:2049"}).errors,
                   "metrics .* needs the port");
  EXPECT_EQ(load({"--listen=rdma://0.0.0.0", "--listen=rdma://[::]", "--listen=softrdma://0.0.0.0",
                  "--listen=softrdma://[::]"})
                .errors,
            Strings());
}

}  // namespace
}  // namespace rpcrdma::rpcrdmad
