// The log history, and the limit on repeated records.

#include "admin/log/log_history.hpp"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "testing/helpers.hpp"

namespace rpcrdma::control {
namespace {

LogRecord of_lost_client(const char* event, std::int64_t outage_ms) {
  return {.level = LogLevel::warn,
          .event = event,
          .message = event,
          .fields = {
              {"peer", "192.0.2.1:700"}, {"outage", "client 192.0.2.1"}, {"outage_ms", outage_ms}}};
}

TEST(Repeats, AFloodOfOutagesIsLimitedInPairs) {
  RepeatLimiter limiter;
  for (std::int64_t round = 0; round < 3 * RepeatLimiter::kMaxPerPeriod; ++round) {
    ASSERT_EQ(limiter.admit(of_lost_client("closed", 0), {}), round < RepeatLimiter::kMaxPerPeriod);
    ASSERT_EQ(limiter.admit(of_lost_client("connected", 0), {}),
              round < RepeatLimiter::kMaxPerPeriod);
  }
  const std::vector<LogRecord> reports = limiter.end_period_if_over(TimePoint::max());
  ASSERT_EQ(reports.size(), 2U);
  for (const LogRecord& report : reports) {
    EXPECT_EQ(number_field(report, "suppressed"), 2 * RepeatLimiter::kMaxPerPeriod);
    EXPECT_EQ(test::field(report, "peer"), "192.0.2.1");
  }
}

TEST(Repeats, AnOutageThatLastsIsLoggedThoughItBeganInAFlood) {
  RepeatLimiter limiter;
  for (std::int64_t round = 0; round <= RepeatLimiter::kMaxPerPeriod; ++round) {
    limiter.admit(of_lost_client("closed", 0), {});
  }
  EXPECT_TRUE(limiter.admit(of_lost_client("still_down", 60000), {}));
  EXPECT_TRUE(limiter.admit(of_lost_client("connected", 70000), {}));
}

TEST(Repeats, OneHostDoesNotSilenceAnother) {
  RepeatLimiter limiter;
  const auto admits = [&](const char* peer) {
    return limiter.admit({LogLevel::info, "closed", "closed", {{"peer", peer}}}, {});
  };
  for (std::int64_t round = 0; round < RepeatLimiter::kMaxPerPeriod; ++round) {
    ASSERT_TRUE(admits("[2001:db8::1]:700"));
  }
  EXPECT_FALSE(admits("[2001:db8::1]:701"));
  EXPECT_TRUE(admits("[2001:db8::2]:700"));
}

TEST(History, RoutineRecordsEvictOldRecordsButNoOutage) {
  LogHistory history;
  history.write(of_lost_client("closed", 0));
  history.write(of_lost_client("connected", 1500));
  for (std::size_t count = 0; count < LogHistory::kMaxRecords; ++count) {
    history.write({LogLevel::info, "chatter", std::to_string(count)});
  }
  const Json page = history.page(0);
  EXPECT_EQ(page["missed"], 2);
  EXPECT_EQ(page["more"], true);
  EXPECT_EQ(page["records"].size(), LogHistory::kPageSize);
  EXPECT_EQ(page["records"][0]["msg"], "0");
  EXPECT_EQ(history.page(page["next"])["records"][0]["msg"], std::to_string(LogHistory::kPageSize));
  ASSERT_EQ(history.outages().size(), 1U);
  EXPECT_EQ(history.outages()[0]["outage_ms"], 1500);
}

TEST(History, AnOpenOutageOutlastsThoseThatAreOver) {
  LogHistory history;
  history.write({LogLevel::warn, "export_waiting", "waits", {{"outage", "export /srv"}}});
  for (std::size_t count = 0; count < LogHistory::kMaxOutages; ++count) {
    history.write(of_lost_client("closed", 0));
    history.write(of_lost_client("connected", 1));
  }
  const Json outages = history.outages();
  EXPECT_EQ(outages.size(), LogHistory::kMaxOutages);
  EXPECT_EQ(outages[0]["outage"], "export /srv");
  EXPECT_FALSE(outages[0].contains("ended"));
}

}  // namespace
}  // namespace rpcrdma::control
