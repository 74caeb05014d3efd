// What is parsed from text and printed as text: URLs, addresses, quantities and untrusted strings.

#include <gtest/gtest.h>

#include <algorithm>

#include "rpcrdma/address.hpp"
#include "rpcrdma/url.hpp"
#include "support/printable.hpp"
#include "support/quantities.hpp"
#include "testing/helpers.hpp"

namespace rpcrdma {
namespace {

using namespace std::literals;

TEST(Url, IsParsedAndPrintedBack) {
  const std::pair<const char*, Url> cases[] = {
      {"rdma://server", {Transport::rdma, "server", 20049, ""}},
      {"tcp://server/a:b/c", {Transport::tcp, "server", 2049, "/a:b/c"}},
      {"softrdma://192.0.2.1:0/", {Transport::softrdma, "192.0.2.1", 0, "/"}},
      {"tcp://[2001:db8::1]:65535/x", {Transport::tcp, "2001:db8::1", 65535, "/x"}},
      {"rdma://[fe80::1%ib0]", {Transport::rdma, "fe80::1%ib0", 20049, ""}},
  };
  for (const auto& [text, expected] : cases) {
    const Result<Url> url = Url::parse(text);
    ASSERT_TRUE(url) << text;
    EXPECT_EQ(*url, expected) << text;
    EXPECT_EQ(*Url::parse(url->to_string()), expected) << text;
  }
}

TEST(Url, EachMistakeGetsItsRemedy) {
  const std::pair<const char*, const char*> cases[] = {
      {"", "rdma://"},           {"tcp", "rdma://"},        {"nfs://a", "rdma://"},
      {"tcp://", "host"},        {"tcp://:1", "host"},      {"tcp://[]", "host"},
      {"tcp://a\x1b", "host"},   {"tcp://me@a", "host"},    {"tcp://::1", "brackets"},
      {"tcp://[::1", "close"},   {"tcp://[::1]80", "port"}, {"tcp://a:", "port"},
      {"tcp://a:65536", "port"}, {"tcp://a:-1", "port"},    {"tcp://a:1x", "port"},
  };
  for (const auto& [text, remedy] : cases) {
    const Result<Url> url = Url::parse(text);
    ASSERT_FALSE(url) << text;
    EXPECT_NE(url.error().message.find(remedy), std::string::npos) << url.error().message;
    EXPECT_EQ(url.error().message, printable(url.error().message));
  }
}

TEST(Address, SurvivesTextAndSockaddr) {
  const std::tuple<const char*, const char*, bool> cases[] = {
      {"192.0.2.1", "192.0.2.1:258", false},
      {"127.9.9.9", "127.9.9.9:258", true},
      {"::1", "[::1]:258", true},
      {"2001:DB8:0::1", "[2001:db8::1]:258", false},
      {"7f00::1", "[7f00::1]:258", false},
      {"::ffff:127.0.0.1", "127.0.0.1:258", true},
      {"fe80::1%lo", "[fe80::1%lo]:258", false},
  };
  for (const auto& [host, text, loopback] : cases) {
    const std::optional<Address> address = Address::parse(host, 258);
    ASSERT_TRUE(address) << host;
    EXPECT_EQ(address->to_string(), text);
    EXPECT_EQ(address->is_loopback(), loopback) << host;
    sockaddr_storage storage{};
    address->to_sockaddr(storage);
    EXPECT_EQ(Address::from_sockaddr(reinterpret_cast<const sockaddr&>(storage)), address) << host;
  }
}

TEST(Address, TakesOnlyNumericForms) {
  for (const std::string_view host : {""sv, "localhost"sv, "1.2.3"sv, "1.2.3.256"sv, "[::1]"sv,
                                      "fe80::1%"sv, "fe80::1%absent0"sv, "127.0.0.1\0x"sv}) {
    EXPECT_FALSE(Address::parse(host, 1)) << host;
  }
}

TEST(Quantities, Sizes) {
  EXPECT_EQ(parse_size("0"), 0U);
  EXPECT_EQ(parse_size("4097"), 4097U);
  EXPECT_EQ(parse_size("3k"), 3072U);
  EXPECT_EQ(parse_size("64M"), 64U << 20);
  EXPECT_EQ(parse_size("5G"), 5ULL << 30);
  EXPECT_EQ(parse_size("16777215T"), 16777215ULL << 40);
  for (const char* text :
       {"", "M", "-1", "+1", " 1", "1.5M", "1MB", "0x10", "16777216T", "18446744073709551616"}) {
    EXPECT_FALSE(parse_size(text)) << text;
  }
}

TEST(Quantities, Seconds) {
  EXPECT_EQ(parse_seconds("0"), 0s);
  EXPECT_EQ(parse_seconds("5"), 5s);
  EXPECT_EQ(parse_seconds(".5"), 500ms);
  EXPECT_EQ(parse_seconds("1.025"), 1025ms);
  EXPECT_EQ(parse_seconds("0.000000001"), 1ns);
  for (const char* text :
       {"", ".", "1.", "-1", "1.-5", "1e3", "nan", "1s", "1.2.3", "0.0000000001", "1000000001"}) {
    EXPECT_FALSE(parse_seconds(text)) << text;
  }
}

TEST(Printable, KeepsTextAndEscapesTheRest) {
  EXPECT_EQ(printable("naïve 日本 🙂 \\ \""), "naïve 日本 🙂 \\ \"");
  EXPECT_EQ(printable("a\n\x1b[2J\0\x7f"sv), R"(a\x0a\x1b[2J\x00\x7f)");
  EXPECT_EQ(printable("\xc2\x9b"), R"(\xc2\x9b)") << "a one-character terminal escape";
  EXPECT_EQ(printable(std::string{'\xe2', '\x80', '\xae'}), R"(\xe2\x80\xae)") << "reverses text";
  EXPECT_EQ(printable("\xc0\xaf"), R"(\xc0\xaf)") << "overlong";
  EXPECT_EQ(printable("\xed\xa0\x80"), R"(\xed\xa0\x80)") << "a surrogate";
  EXPECT_EQ(printable("\xf4\x90\x80\x80"), R"(\xf4\x90\x80\x80)") << "beyond Unicode";
  EXPECT_EQ(printable("\xe6\x97"), R"(\xe6\x97)") << "cut short";
}

TEST(Printable, AnyBytesComeOutSafeAndStable) {
  for (std::uint64_t seed = 0; seed < 500; ++seed) {
    const Buffer bytes = test::patterned(seed % 64, seed);
    const std::string safe = printable({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
    ASSERT_TRUE(std::ranges::none_of(safe, [](unsigned char byte) { return byte < ' '; })) << seed;
    ASSERT_EQ(printable(safe), safe) << "seed " << seed;
  }
}

}  // namespace
}  // namespace rpcrdma
