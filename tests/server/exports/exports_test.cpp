// The exports file as people type it.

#include "server/exports/table/exports.hpp"

#include <gtest/gtest.h>

#include <fstream>
#include <random>

#include "fake_name_service.hpp"
#include "testing/helpers.hpp"

namespace rpcrdma::storage {
namespace {

class Exports : public testing::Test {
 protected:
  Exports() {
    for (const char* name : {"a", "a/in", "b", "a b", "a#"}) {
      std::filesystem::create_directory(directory_.path() / name);
    }
    names_->add_host("node1", "192.0.2.1");
    names_->add_host("node1", "2001:db8::1");
    names_->add_host("node2", "192.0.2.2");
    names_->add_host("node3", "192.0.2.3");
    names_->add_host("gpu01.example.org", "198.51.100.1");
    names_->add_host("Node7.Lab.example.org", "198.51.100.7");
    names_->netgroups["gpu"] = {"gpu01.example.org", "192.0.2.5", "203.0.113.5"};
  }

  /// `~` stands for the scratch directory.
  std::string expand(std::string_view text) const {
    std::string expanded;
    for (const char letter : text) {
      expanded += letter == '~' ? directory_.path().string() : std::string(1, letter);
    }
    return expanded;
  }

  ParsedExports parse(std::string_view text) const {
    return parse_exports(expand(text), "exports", names_);
  }

  std::string granted(const ExportEntry& entry, const char* client) const {
    NssCache cache(names_);
    while (true) {
      NssLookups lookups(cache);
      const ClientRule* rule = entry.rule_for(*Address::parse(client, 700), lookups);
      if (lookups.query_to_resolve()) {
        cache.resolve_query(*lookups.query_to_resolve());
      } else if (rule != nullptr) {
        return entry.options_text(*rule);
      } else {
        return lookups.unanswered() ? "undecided" : "nothing";
      }
    }
  }

  /// The options that the last export gives each client must begin as expected.
  void expect_grants(std::string_view text,
                     const std::vector<std::pair<const char*, std::string>>& clients) const {
    const ParsedExports parsed = parse(text);
    ASSERT_TRUE(parsed.errors.empty()) << parsed.errors.front();
    for (const auto& [client, expected] : clients) {
      EXPECT_EQ(granted(parsed.table.back(), client).substr(0, expected.size()), expected)
          << text << " for " << client;
    }
  }

  /// There must be one message for each piece, which holds it.
  static void expect_messages(const std::vector<std::string>& messages,
                              const std::vector<std::string>& pieces) {
    ASSERT_EQ(messages.size(), pieces.size()) << testing::PrintToString(messages);
    for (std::size_t at = 0; at < pieces.size(); ++at) {
      EXPECT_NE(messages[at].find(pieces[at]), std::string::npos) << messages[at];
    }
  }

  void expect_error(const std::string& line, const std::string& piece) const {
    SCOPED_TRACE(line);
    const auto errors = parse("# first\n" + line + "\n").errors;
    expect_messages(errors, {piece});
    expect_messages(errors, {"exports:2: "});
  }

  test::ScratchDirectory directory_;
  std::shared_ptr<FakeNameService> names_ = std::make_shared<FakeNameService>();
};

TEST_F(Exports, ASubnetGetsItsOptionsAndTheDefaultsAndOthersGetNothing) {
  expect_grants(
      "~/a 192.0.2.0/24(rw,sync,no_subtree_check)",
      {{"192.0.2.9", "rw,sync,secure,root_squash,no_all_squash,anonuid=65534,anongid=65534"},
       {"192.0.3.9", "nothing"},
       {"2001:db8::1", "nothing"}});
}

TEST_F(Exports, AWideOpenLineIsAcceptedAndItsRisksAreNamed) {
  const char* line = "~/a *(rw,async,insecure,no_root_squash,fsid=0)";
  expect_grants(line, {{"::1", "rw,async,insecure,no_root_squash"}});
  expect_messages(risks_of(parse(line).table), {"as root", "a crash can lose"});
  expect_messages(risks_of(parse("~/a *(ro) node1(rw)").table), {});
  EXPECT_EQ(parse("~/a *(fsid=root)").table.at(0).fsids, std::set<std::string>{"0"});
}

TEST_F(Exports, ASpaceBeforeTheParenthesisIsRefused) {
  expect_error("~/a 192.0.2.0/24 (rw,no_root_squash)",
               "remove the space: 192.0.2.0/24(rw,no_root_squash)");
}

TEST_F(Exports, ASpaceInsideTheOptionsIsRefused) {
  expect_error("~/a node1(rw, sync)", "no space inside");
}

TEST_F(Exports, AnyBlanksSeparateClientsAndACommentEndsThem) {
  expect_grants("~/a\t\t192.0.2.11(rw)   192.0.2.12(ro)\t# *(rw)",
                {{"192.0.2.11", "rw"}, {"192.0.2.12", "ro"}, {"192.0.2.13", "nothing"}});
}

TEST_F(Exports, OptionsBelongOnlyToTheClientThatTheyTouch) {
  const char* line = "~/a node1 node2 node3(rw)";
  expect_grants(line, {{"192.0.2.1", "ro"}, {"192.0.2.2", "ro"}, {"192.0.2.3", "rw"}});
  expect_messages(parse(line).warnings, {"'node1' gets the default", "'node2' gets the default"});
}

TEST_F(Exports, CommasBetweenClientsAreRefused) {
  expect_error("~/a 192.0.2.11,192.0.2.12(rw)", "separate clients with spaces");
  expect_error("~/a 192.0.2.11(rw),192.0.2.12(rw)", "separate clients with spaces");
}

TEST_F(Exports, ContinuedLinesAreOneExportAndErrorsCiteThePhysicalLine) {
  expect_grants("~/a \\\n  192.0.2.0/25(rw) \\\n  192.0.2.128/25(ro)",
                {{"192.0.2.127", "rw"}, {"192.0.2.128", "ro"}});
  expect_messages(parse("~/a \\\n *(ro) \\\n node1(wr)").errors, {"exports:3: unknown option"});
  EXPECT_FALSE(parse("~/a node1(rw,\\\nsync)").errors.empty());
}

TEST_F(Exports, ASpaceAfterTheBackslashIsNamed) {
  expect_messages(parse("~/a 192.0.2.11(rw) \\ \n    192.0.2.12(rw)").errors,
                  {"exports:1: a space follows the backslash",
                   "exports:2: '192.0.2.12(rw)' is not an absolute"});
}

TEST_F(Exports, QuotesAndOctalEscapesNameTheSameDirectory) {
  const auto parsed =
      parse("\"~/a b\" 192.0.2.0/24(ro)\n~/a\\040b 2001:db8:10::/64(ro)\n~/a\\043 *");
  ASSERT_EQ(parsed.table.size(), 2U);
  EXPECT_EQ(parsed.table[0].path, expand("~/a b"));
  EXPECT_EQ(parsed.table[0].rules.size(), 2U);
  EXPECT_EQ(parsed.table[1].path, expand("~/a#"));
  expect_error("\"~/a *", "never closed");
}

TEST_F(Exports, AnUnquotedSpaceInThePathIsPointedOut) {
  const auto parsed = parse("~/a b 192.0.2.0/24(rw)");
  expect_messages(parsed.warnings, {"quote it", "'b' gets the default"});
  expect_messages(parsed.errors, {"cannot resolve host 'b'"});
  expect_error("~/a\\ b *", "\\040");
}

TEST_F(Exports, AClientOverridesOnlyTheDashDefaultsThatItMentions) {
  const std::string line = "~/a -rw,no_root_squash node1 192.0.2.0/24(ro)";
  expect_grants(
      line, {{"2001:db8::1", "rw,sync,secure,no_root"}, {"192.0.2.2", "ro,sync,secure,no_root"}});
  expect_grants(line + "\n~/b node1", {{"192.0.2.1", "ro,sync,secure,root_squash"}});
}

TEST_F(Exports, DashDefaultsAccumulate) {
  expect_grants("~/a -rw,async 192.0.2.11 -ro 192.0.2.12",
                {{"192.0.2.11", "rw,async"}, {"192.0.2.12", "ro,async"}});
}

TEST_F(Exports, ALineWithNoClientIsRefused) {
  expect_error("~/a", "no client");
  expect_error("~/a (rw)", "*(rw)");
}

TEST_F(Exports, NetmasksAreShownAsTheNetworksThatTheyMean) {
  expect_grants("~/a 192.0.2.0/255.255.255.128(rw) 192.0.2.200/32(ro)",
                {{"192.0.2.127", "rw"}, {"192.0.2.128", "nothing"}, {"192.0.2.200", "ro"}});
  expect_grants("~/a 192.0.2.7/24(rw)", {{"192.0.2.200", "rw"}});
  EXPECT_EQ(parse("~/a 192.0.2.135/255.255.255.128").table.at(0).rules.at(0).client,
            "192.0.2.128/25");
  expect_error("~/a 192.0.2.0/33", "0 to 32");
  expect_error("~/a 192.0.2.0/255.0.255.0", "bad mask");
}

TEST_F(Exports, AddressesAreComparedAndNotTheirSpelling) {
  expect_grants("~/a 2001:db8:10::/63(rw) 2001:0DB8:20:0::5(ro) 192.0.2.0/24(async)",
                {{"2001:db8:10:1::5", "rw"},
                 {"2001:db8:10:2::5", "nothing"},
                 {"2001:db8:20::5", "ro,sync"},
                 {"::ffff:192.0.2.11", "ro,async"}});
}

TEST_F(Exports, BracketsAroundAnAddressAreRefused) {
  expect_error("~/a [2001:db8:10::5](rw)", "write 2001:db8:10::5");
}

TEST_F(Exports, TheFirstPatternWinsAndWildcardsMatchDots) {
  const char* line = "~/a *.example.org(ro) gpu??.example.org(rw) node[0-9](rw)";
  expect_grants(line, {{"198.51.100.1", "ro"},
                       {"198.51.100.7", "ro"},
                       {"192.0.2.2", "rw"},
                       {"203.0.113.1", "nothing"}});
  expect_grants("~/a node?.lab.*(rw)", {{"198.51.100.7", "rw"}});
  expect_messages(parse(line).warnings, {"'gpu??.example.org' never applies"});
  expect_messages(parse("~/a node[01-16](rw)").warnings, {"one character, not a range"});
}

TEST_F(Exports, ANameCountsOnlyIfItLeadsBackToTheClient) {
  names_->claims = {{"203.0.113.1", "gpu01.example.org"}, {"203.0.113.2", "no.example.org"}};
  expect_grants("~/a *.example.org(rw) @gpu(rw)",
                {{"203.0.113.1", "nothing"}, {"203.0.113.2", "nothing"}});
}

TEST_F(Exports, AShortNameInANetgroupDoesNotAdmitAnotherDomain) {
  names_->netgroups["few"] = {"node2"};
  names_->add_host("node2.example.net", "203.0.113.2");
  names_->addresses.emplace("node2.example.org", "192.0.2.2");
  names_->claims["192.0.2.2"] = "node2.example.org";
  expect_grants("~/a @few(rw)", {{"192.0.2.2", "rw"}, {"203.0.113.2", "nothing"}});
}

TEST_F(Exports, AWildcardInAnAddressIsRefused) {
  expect_error("~/a 192.0.2.*(rw)", "write 192.0.2.0/24");
  expect_error("~/a 192.0.*(rw)", "not a network");
  expect_error("~/a 2001:db8::*(rw)", "not a network");
}

TEST_F(Exports, TheKindOfClientDecidesAndThenTheOrder) {
  const char* line =
      "~/a *(ro,async) @gpu(rw) 192.0.2.0/24(ro) 192.0.2.0/28(rw) "
      "192.0.2.11(rw,no_root_squash) gpu*(ro,insecure)";
  expect_grants(line, {{"192.0.2.11", "rw,sync,secure,no_root"},
                       {"192.0.2.5", "ro,sync,secure"},
                       {"198.51.100.1", "ro,sync,insecure"},
                       {"203.0.113.5", "rw"},
                       {"203.0.113.6", "ro,async"}});
  expect_messages(parse(line).warnings, {"'192.0.2.0/28' never applies"});
  expect_messages(parse("~/a 192.0.2.0/28(rw) 192.0.2.0/24(ro) *").warnings, {});
}

TEST_F(Exports, AllSquashMakesEveryCallerOneUserWithNoOtherGroup) {
  const auto parsed = parse("~/a 192.0.2.0/24(rw,all_squash,anonuid=1000,anongid=1001)");
  const ExportOptions& options = parsed.table.at(0).rules.at(0).options;
  EXPECT_EQ(options.squash(Credentials{0, 0, {5}}), (Credentials{1000, 1001}));
  expect_error("~/a *(anonuid=nobody)", "numeric id");
}

TEST_F(Exports, GeneratedLinesMayRepeatOptionsAndTheLastWins) {
  expect_grants(
      "~/a *(sec=sys,ro,rw,no_subtree_check,mountpoint,crossmnt,no_subtree_check,no_root_squash)",
      {{"::1",
        "rw,sync,secure,no_root_squash,no_all_squash,anonuid=65534,anongid=65534,crossmnt,"
        "mountpoint"}});
  EXPECT_EQ(parse("~/a/in *(mp=~/a/)").table.at(0).mountpoint, expand("~/a"));
  expect_messages(parse("~/missing *(mp)").errors, {});
  expect_error("~/a *(mp=a)", "absolute path");
  expect_error("~/a node1(mp) *(mp=/)", "already has mountpoint");
}

TEST_F(Exports, AnFsidIsANumberOrAUuidAndBelongsToOneDirectory) {
  const auto parsed = parse("~/a *(fsid=17)\n~/b *(fsid=00112233-4455-6677-8899-AABBCCDDEEFF)");
  EXPECT_EQ(parsed.table.at(0).fsids, std::set<std::string>{"17"});
  EXPECT_EQ(parsed.table.at(1).fsids, std::set<std::string>{"00112233445566778899aabbccddeeff"});
  expect_messages(parse("~/a *(fsid=7)\n~/b *(fsid=007)").errors, {"exports:2: fsid=7 is taken"});
  expect_error("~/a *(fsid=x)", "needs a number");
  const ExportEntry each_its_own = parse("~/a node1(fsid=1) *(fsid=2)").table.at(0);
  EXPECT_TRUE(granted(each_its_own, "192.0.2.1").ends_with(",fsid=1"));
  EXPECT_TRUE(granted(each_its_own, "192.0.2.2").ends_with(",fsid=2"));
}

TEST_F(Exports, ARestrictionThatCannotBeEnforcedIsRefusedAndTuningIsAccepted) {
  expect_error("~/a *.example.org(sec=krb5p,rw)", "'sec=krb5p' is not supported");
  expect_error("~/a *.example.org(sec=krb5p:krb5i,rw,sec=sys,ro)", "only sec=sys");
  expect_error("~/a *(xprtsec=tls)", "no TLS");
  expect_grants("~/a *(rw,no_wdelay,insecure_locks,no_pnfs)", {{"::1", "rw,sync,secure"}});
}

TEST_F(Exports, EveryMisspellingAndForeignWordIsListed) {
  expect_messages(
      parse("~/a 192.0.2.0/24(rw,no_root_sqash)\n~/a *(rw,rdma,port=20049)\n"
            "~/a -maproot=root -network 192.0.2.0 -mask 255.255.255.0")
          .errors,
      {"1: unknown option 'no_root_sqash'; did you mean 'no_root_squash'",
       "2: unknown option 'rdma'; it is one for the client's mount",
       "2: unknown option 'port=20049'", "3: unknown option 'maproot=root'; that is BSD's",
       "3: unknown option 'network'", "3: unknown option 'mask'"});
  expect_error("~/a 192.0.2", "not an address");
  expect_error("~/a node9(rw)", "cannot resolve host 'node9'");
  expect_error("~/a \xc2\xa0*(rw)", "type it again");
  expect_error("~/missing *", "No such file");
  expect_error("a *", "not an absolute path");
}

TEST_F(Exports, CrlfAByteOrderMarkAndAMissingLastNewlineChangeNothing) {
  const auto plain = parse("~/a 192.0.2.0/24(rw)\n\n~/b 192.0.2.0/24(rw) \\\n  ::1(rw)\n");
  const auto windows =
      parse("\xef\xbb\xbf~/a 192.0.2.0/24(rw)\r\n\r\n~/b 192.0.2.0/24(rw) \\\r\n  ::1(rw)");
  expect_messages(windows.errors, {});
  EXPECT_EQ(windows.table.at(1).rules.size(), 2U);
  EXPECT_EQ(to_string(windows.table), to_string(plain.table));
  const auto bare_cr = parse("# note\r~/a 192.0.2.0/24(rw)\r~/b 192.0.2.0/24(rw) \\\r  ::1(rw)\r");
  EXPECT_EQ(to_string(bare_cr.table), to_string(plain.table));
}

TEST_F(Exports, LinesForOneDirectoryAreJoinedAndARepeatedClientIsReported) {
  std::filesystem::create_directory_symlink("a", directory_.path() / "link");
  const auto parsed = parse(
      "~/a 192.0.2.11(rw)\n~/a/ 192.0.2.12(ro)\n~/a/in 192.0.2.12(rw)\n~/link 192.0.2.11(ro)");
  ASSERT_EQ(parsed.table.size(), 2U);
  EXPECT_TRUE(granted(parsed.table[0], "192.0.2.11").starts_with("rw"));
  EXPECT_TRUE(granted(parsed.table[0], "192.0.2.12").starts_with("ro"));
  EXPECT_TRUE(granted(parsed.table[1], "192.0.2.12").starts_with("rw"));
  expect_messages(parsed.warnings,
                  {"exports:4: '192.0.2.11' never applies, since '192.0.2.11' at exports:1"});
}

TEST_F(Exports, ExtraFilesAreReadAfterwardsInOrderOfName) {
  std::filesystem::create_directory(expand("~/exports.d"));
  std::ofstream(expand("~/exports")) << expand("~/a 192.0.2.1");
  for (const auto& [name, client] : {std::pair("b.exports", "3"),
                                     {"a.exports", "2"},
                                     {".c.exports", "4"},
                                     {"d.exports.bak", "5"}}) {
    std::ofstream(expand("~/exports.d/") + name) << expand("\n~/a 192.0.2.") << client;
  }
  const auto rules = load_exports(expand("~/exports"), names_).table.at(0).rules;
  ASSERT_EQ(rules.size(), 3U);
  EXPECT_EQ(rules[1].origin, expand("~/exports.d/a.exports:2"));
  EXPECT_EQ(rules[2].client, "192.0.2.3");
  std::filesystem::create_symlink("gone", expand("~/exports.d/e.exports"));
  expect_messages(load_exports(expand("~/exports"), names_).errors, {"e.exports: No such file"});
}

TEST_F(Exports, ARuleThatCannotBeLookedUpIsNeverPassedOver) {
  names_->set(FakeNameService::Health::down);
  for (const std::string client : {"node1", "node*", "@gpu"}) {
    expect_grants("~/a 192.0.2.9(async) " + client + "(ro) *(rw)",
                  {{"192.0.2.1", "undecided"}, {"192.0.2.9", "ro,async"}});
  }
  const auto parsed = parse("~/a node1(ro) @gpu(ro) *(rw)");
  expect_messages(parsed.warnings, {"cannot look up 'node1'", "cannot find netgroup 'gpu'"});
  names_->set(FakeNameService::Health::up);
  EXPECT_TRUE(granted(parsed.table.at(0), "192.0.2.1").starts_with("ro"));
  EXPECT_TRUE(granted(parsed.table.at(0), "192.0.2.2").starts_with("rw"));
}

TEST_F(Exports, PrintATableThatReadsBackTheSame) {
  const auto parsed =
      parse("\"~/a b\" node1(rw,fsid=7,mp=~/a\\040b/..) @gpu *.org(crossmnt) *(insecure)");
  ASSERT_EQ(parsed.table.at(0).rules.size(), 4U);
  EXPECT_EQ(to_string(parse(to_string(parsed.table)).table), to_string(parsed.table));
}

TEST_F(Exports, PrintAClientWithTheEscapesThatItNeeds) {
  const auto again = parse(to_string(parse(R"(~/a \043\042\134*)").table));
  ASSERT_TRUE(again.errors.empty()) << again.errors.front();
  EXPECT_EQ(again.table.at(0).rules.at(0).client, R"(#"\*)");
}

TEST_F(Exports, CacheABoundedNumberOfAnswers) {
  NssCache cache(names_);
  const auto user = [](std::size_t uid) {
    return NssQuery{.kind = NssQuery::Kind::groups_of_user, .uid = static_cast<std::uint32_t>(uid)};
  };
  for (std::size_t uid = 0; uid <= NssCache::kMaxAnswers; ++uid) {
    cache.resolve_query(user(uid));
  }
  cache.resolve_query(user(1));
  EXPECT_EQ(names_->queries(), NssCache::kMaxAnswers + 1);
  EXPECT_FALSE(cache.lookup(user(0)).answer);
}

TEST_F(Exports, NeverYieldAnExportWithNoRuleFromAnyJumbleOfWords) {
  const char* pieces[] = {"~/a", " ", "\n", "\\", "\"", "(", ")", ",", "-",    "*",
                          "rw",  "/", "#",  "=",  "\r", ".", "[", ":", "fsid", "192.0.2.1"};
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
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
