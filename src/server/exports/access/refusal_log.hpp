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

/// Logs why clients are refused, without letting them flood the log. Each distinct refusal is
/// logged once a minute, up to kMaxPerMinute in all and kMaxPerHost for one address. The next
/// record counts those that were suppressed. Thread-safe.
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
