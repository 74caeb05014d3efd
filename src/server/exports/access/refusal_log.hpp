#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <string_view>

#include "rpcrdma/address.hpp"
#include "rpcrdma/log.hpp"

namespace rpcrdma::storage {

/// Tells the admin why clients are turned away, without letting them flood the log: each distinct
/// refusal once a minute, and at most kMaxPerMinute of them, of which one address gets only a part.
/// The next record counts the rest. Thread-safe.
class RefusalLog {
 public:
  static constexpr std::size_t kMaxPerMinute = 100;
  static constexpr std::size_t kMaxPerHost = 25;

  explicit RefusalLog(std::shared_ptr<Logger> logger) : logger_(std::move(logger)) {}

  /// `reason` is a stable word, and `why` gives the cause and the remedy.
  void write(const Address& peer, std::string_view reason, std::string_view why);

 private:
  std::shared_ptr<Logger> logger_;
  std::mutex mutex_;
  std::chrono::steady_clock::time_point minute_ends_;
  std::set<std::string> said_;
  std::multiset<Address> said_of_;
  std::int64_t suppressed_ = 0;
};

}  // namespace rpcrdma::storage
