#include "lib/transport/tcp/call_account.hpp"

#include <algorithm>
#include <utility>

namespace rpcrdma::transport {
namespace {

constexpr std::size_t kReplyAllowance = std::size_t{1} << 20;

}  // namespace

bool CallAccount::admits(std::size_t size) {
  const std::size_t charge = std::max(size, kReplyAllowance);
  if (for_next_ == 0 && quota_.admits(charge)) {
    for_next_ = charge;
    report();
  }
  return for_next_ > 0;
}

void CallAccount::withdraw() {
  for_next_ = 0;
  report();
}

void CallAccount::begin(RequestId request_id, std::size_t size) {
  const std::size_t charge = std::max(size, kReplyAllowance);
  running_[request_id] = {size, charge};
  for_running_ += charge;
  withdraw();
}

void CallAccount::end(RequestId request_id) {
  if (const auto call = running_.extract(request_id)) {
    for_running_ -= call.mapped().charge;
    report();
  }
}

void CallAccount::set_replies(std::size_t count, std::size_t bytes, bool are_waiting) {
  for_replies_ = std::max(bytes, are_waiting ? count * kReplyAllowance : 0);
  report();
}

void CallAccount::lapse() {
  for (auto& [request_id, call] : running_) {
    if (request_id < first_fresh_) {
      for_running_ -= std::exchange(call.charge, call.size) - call.size;
    }
  }
  first_fresh_ = running_.empty() ? 0 : running_.rbegin()->first + 1;
  report();
}

}  // namespace rpcrdma::transport
