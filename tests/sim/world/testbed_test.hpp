#pragma once

#include <gtest/gtest.h>

#include "world/testbed.hpp"

namespace rpcrdma::sim {

class TestbedTest : public testing::TestWithParam<TestBackend>, protected Testbed {
 protected:
  TestbedTest() : Testbed(GetParam()) {}

  /// The reason of each `closed` record, between spaces.
  static std::string closes(const test::RecordingLogger& log) {
    std::string reasons;
    for (const LogRecord& record : log.records("closed")) {
      reasons += (reasons.empty() ? "" : " ") + test::field(record, "reason");
    }
    return reasons;
  }

  /// A field of the newest record of that event.
  static std::string last(const test::RecordingLogger& log, const char* event, const char* name) {
    const std::vector<LogRecord> records = log.records(event);
    return records.empty() ? "(no record)" : test::field(records.back(), name);
  }

  World& world = cluster.world;
};

}  // namespace rpcrdma::sim
