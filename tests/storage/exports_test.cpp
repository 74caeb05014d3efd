#include "storage/exports.hpp"

#include <gtest/gtest.h>

#include <random>

#include "testing/helpers.hpp"

namespace rpcrdma::storage {
namespace {

class Exports : public testing::Test {
 protected:
  Exports() {
    for (const char* name : {"a", "b", "a b"}) {
      std::filesystem::create_directory(folder_.path() / name);
    }
  }

  /// `~` stands for the scratch folder. The only host with a name is node1.
  ParsedExports parse(std::string_view text) const {
    std::string expanded;
    for (const char letter : text) {
      expanded += letter == '~' ? folder_.path().string() : std::string(1, letter);
    }
    return parse_exports(expanded, "exports", [](const std::string& name) {
      return name == "node1"
                 ? std::vector{*Address::parse("192.0.2.1", 0), *Address::parse("2001:db8::1", 0)}
                 : std::vector<Address>();
    });
  }

  /// What the first export gives the client.
  std::string granted(std::string_view text, const char* client) const {
    const ParsedExports parsed = parse(text);
    if (!parsed.errors.empty()) {
      return parsed.errors.front();
    }
    const ClientRule* rule = parsed.table.at(0).rule_for(*Address::parse(client, 700));
    return rule != nullptr ? rule->options.to_string() : "nothing";
  }

  test::ScratchFolder folder_;
};

TEST_F(Exports, GiveEachClientWhatTheManualSays) {
  const char* precedence = "~/a *(async) 192.0.2.0/24(ro) 192.0.2.0/28(rw) 192.0.2.11(rw)";
  const struct {
    const char* text;
    const char* client;
    const char* expected;
  } cases[] = {
      {"~/a *", "::1", "ro,sync,secure,root_squash,no_all_squash,anonuid=65534,anongid=65534"},
      {"~/a 192.0.2.0/24(rw,sync,no_subtree_check)", "192.0.2.9", "rw,sync,secure,root_squash"},
      {"~/a 192.0.2.0/24(rw)", "2001:db8::1", "nothing"},
      {"~/a 192.0.2.0/24(rw)", "::ffff:192.0.2.9", "rw"},
      {"~/a *(rw,async,insecure,no_root_squash,fsid=0)", "::1", "rw,async,insecure,no_root"},
      {"~/a\t\t192.0.2.11(rw)  192.0.2.12(ro)\t# *(rw)", "192.0.2.13", "nothing"},
      {"~/a \\\n 192.0.2.0/25(rw) \\\n 192.0.2.128/25(ro)", "192.0.2.128", "ro"},
      {"~/a -rw,no_root_squash node1 192.0.2.0/24(ro)", "2001:db8::1", "rw,sync,secure,no_root"},
      {"~/a -rw,no_root_squash node1 192.0.2.0/24(ro)", "192.0.2.2", "ro,sync,secure,no_root"},
      {"~/a -rw,async 192.0.2.11 -ro 192.0.2.12", "192.0.2.12", "ro,async"},
      {"~/a 192.0.2.0/255.255.255.128(rw)", "192.0.2.127", "rw"},
      {"~/a 192.0.2.0/255.255.255.128(rw)", "192.0.2.128", "nothing"},
      {"~/a 192.0.2.7/24(rw)", "192.0.2.200", "rw"},
      {"~/a 2001:db8:10::/63(rw)", "2001:db8:10:1::5", "rw"},
      {"~/a 2001:db8:10::/63(rw)", "2001:db8:10:2::5", "nothing"},
      {precedence, "192.0.2.11", "rw"},
      {precedence, "192.0.2.5", "ro,sync"},
      {precedence, "198.51.100.1", "ro,async"},
      {"~/a *(all_squash,anonuid=7,anongid=8)", "::1", "all_squash,anonuid=7,anongid=8"},
      {"~/a *(sec=sys,ro,rw,no_wdelay,insecure_locks,no_pnfs)", "::1", "rw,sync,secure"},
      {"\xef\xbb\xbf~/a 192.0.2.1(ro) \\\r\n ::1(rw)\r\n\r\n", "::1", "rw"},
      {"~/a 192.0.2.11(ro)\n~/b/../a/ 192.0.2.12(rw)", "192.0.2.12", "rw"},
  };
  for (const auto& [text, client, expected] : cases) {
    const std::string got = granted(text, client);
    EXPECT_TRUE(!got.starts_with("exports:") && got.find(expected) != std::string::npos)
        << text << " gives " << client << " " << got;
  }
}

TEST_F(Exports, RefuseMistakesWithLineAndCorrection) {
  const std::pair<const char*, const char*> cases[] = {
      {"~/a 192.0.2.0/24 (rw)", "remove the space: 192.0.2.0/24(rw)"},
      {"~/a node1(rw, sync)", "no space inside"},
      {"~/a 192.0.2.11,192.0.2.12(rw)", "separate clients with spaces"},
      {"~/a 192.0.2.11(rw),192.0.2.12(rw)", "separate clients with spaces"},
      {"~/a 192.0.2.11(rw) \\ ", "a space follows the backslash"},
      {"~/a\\ b *", "\\040"},
      {"\"~/a *", "never closed"},
      {"~/a", "no client"},
      {"~/a (rw)", "*(rw)"},
      {"~/a 192.0.2.0/33", "0 to 32"},
      {"~/a 192.0.2.0/255.0.255.0", "bad mask"},
      {"~/a 192.0.2", "not an address"},
      {"~/a [2001:db8::5](rw)", "write 2001:db8::5"},
      {"~/a *.example.org", "name pattern"},
      {"~/a 192.0.2.*(rw)", "write 192.0.2.0/24"},
      {"~/a @gpu(rw)", "netgroup"},
      {"~/a node2(rw)", "cannot resolve host 'node2'"},
      {"~/a *(sec=krb5p)", "'sec=krb5p' is not supported"},
      {"~/a *(nohide)", "'nohide' is not supported"},
      {"~/a *(subtree_check)", "'subtree_check' is not supported"},
      {"~/a *(no_root_sqash)", "did you mean 'no_root_squash'"},
      {"~/a *(anonuid=nobody)", "numeric id"},
      {"~/a *(fsid=x)", "needs a number"},
      {"~/a node1(fsid=1) *(fsid=2)", "already has fsid=1"},
      {"~/missing *", "No such file"},
      {"a *", "not an absolute path"},
  };
  for (const auto& [text, expected] : cases) {
    const auto errors = parse(std::string("# first\n") + text + "\n").errors;
    ASSERT_EQ(errors.size(), 1U) << text;
    EXPECT_TRUE(errors[0].starts_with("exports:2: ")) << errors[0];
    EXPECT_NE(errors[0].find(expected), std::string::npos) << errors[0];
  }
}

TEST_F(Exports, ListEveryErrorByItsPhysicalLine) {
  const auto errors = parse("~/a *(rdma,fsid=7) \\\n @x\n~/b *(fsid=007)").errors;
  ASSERT_EQ(errors.size(), 3U);
  EXPECT_TRUE(errors[0].starts_with("exports:1: unknown option 'rdma'")) << errors[0];
  EXPECT_TRUE(errors[1].starts_with("exports:2: ")) << errors[1];
  EXPECT_TRUE(errors[2].starts_with("exports:3: fsid=7 is taken")) << errors[2];
}

TEST_F(Exports, WarnOfLinesThatMeanLessThanTheySeem) {
  EXPECT_EQ(parse("~/a node1 192.0.2.3(rw)").warnings.size(), 1U);
  EXPECT_EQ(parse("~/a 192.0.2.0/24(ro) 192.0.2.0/28(rw)").warnings.size(), 1U);
  EXPECT_EQ(parse("~/a 192.0.2.0/28(rw) 192.0.2.0/24(ro) *").warnings.size(), 0U);
}

TEST_F(Exports, PrintATableThatReadsBackTheSame) {
  const auto parsed = parse(
      "\"~/a b\" node1(rw,fsid=00112233-4455-6677-8899-AABBCCDDEEFF)\n"
      "~/a\\040b *(insecure)");
  ASSERT_EQ(parsed.table.size(), 1U);
  EXPECT_EQ(parsed.table[0].fsid, "00112233445566778899aabbccddeeff");
  EXPECT_EQ(parsed.table[0].rules.size(), 2U);
  EXPECT_EQ(to_string(parse(to_string(parsed.table)).table), to_string(parsed.table));
}

TEST_F(Exports, NeverYieldAnExportWithNoRuleFromAnyJumbleOfWords) {
  const char* pieces[] = {"~/a", " ", "\n", "\\", "\"", "(", ")", ",", "-",    "*",
                          "rw",  "/", "#",  "=",  "\r", ".", "[", ":", "fsid", "192.0.2.1"};
  std::mt19937 random(1);
  for (int round = 0; round < 5000; ++round) {
    std::string text = "~/a ";
    for (auto count = random() % 10; count > 0; --count) {
      text += pieces[random() % std::size(pieces)];
    }
    const ParsedExports parsed = parse(text);
    ASSERT_TRUE(!parsed.errors.empty() || !parsed.table.at(0).rules.empty()) << text;
  }
}

TEST(Squash, MapsRootAndImpossibleIds) {
  const ExportOptions usual{.anonymous_uid = 7, .anonymous_gid = 8};
  EXPECT_EQ(usual.squash(Credentials{0, 0, {0, 5}}), (Credentials{7, 8, {8, 5}}));
  EXPECT_EQ(usual.squash(Credentials{3, 4, {5}}), (Credentials{3, 4, {5}}));
  EXPECT_EQ(usual.squash(std::nullopt), (Credentials{7, 8}));
  EXPECT_EQ(ExportOptions{.root_squash = false}.squash(Credentials{~0U, 0}),
            (Credentials{65534, 0}));
  EXPECT_EQ(ExportOptions{.all_squash = true}.squash(Credentials{3, 4, {5}}),
            (Credentials{65534, 65534}));
}

}  // namespace
}  // namespace rpcrdma::storage
