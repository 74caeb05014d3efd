#include "admin/probe/program.hpp"

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "admin/probe/pattern.hpp"
#include "admin/probe/protocol.hpp"

namespace rpcrdma::probe {
namespace {

/// Caches each host's access check briefly. A check on every call would dominate a benchmark.
class AccessCache {
 public:
  explicit AccessCache(AccessCheck is_allowed) : check_(std::move(is_allowed)) {}

  bool is_allowed(const Address& peer) {
    const TimePoint now = std::chrono::steady_clock::now();
    const std::scoped_lock lock(mutex_);
    if (now >= expiry_ || results_.size() >= kMaxResults) {
      results_.clear();
      expiry_ = now + kLifetime;
    }
    const auto [result, is_new] = results_.try_emplace(peer.with_port(0));
    if (is_new) {
      result->second = check_(peer);
    }
    return result->second;
  }

 private:
  static constexpr std::size_t kMaxResults = 4096;
  static constexpr Duration kLifetime = std::chrono::seconds(1);

  std::mutex mutex_;
  AccessCheck check_;
  std::map<Address, bool> results_;
  TimePoint expiry_;
};

void serve_source(Request& request) {
  const auto wanted = nfs::decode<SourceArguments>(request.arguments());
  if (!wanted || wanted->size > kMaxSize) {
    return request.refuse(Refusal::bad_arguments);
  }
  const SourceResults results{request.bulk_buffer(wanted->size)};
  fill_pattern(results.data.bytes(), wanted->position);
  request.reply(nfs::encode(results));
}

void serve_sink(Request& request) {
  const auto given = nfs::decode<SinkArguments>(request.arguments());
  if (!given) {
    return request.refuse(Refusal::bad_arguments);
  }
  SinkResults results{.size = static_cast<std::uint32_t>(given->data.size())};
  if (const auto damage = find_damage(given->data.bytes(), given->position)) {
    results.damage = static_cast<std::uint32_t>(*damage);
  }
  request.reply(nfs::encode(results));
}

}  // namespace

Program make_program(AccessCheck is_allowed) {
  const auto access = std::make_shared<AccessCache>(std::move(is_allowed));
  Program program{.number = kProgram, .version = kVersion};
  for (const auto& [number, serve] :
       {std::pair(Source::kNumber, &serve_source), std::pair(Sink::kNumber, &serve_sink)}) {
    program.procedures[number].handler = [access, answer = serve](Request request) {
      if (access->is_allowed(request.peer())) {
        answer(request);
      } else {
        request.refuse(Refusal::weak_credentials);
      }
    };
  }
  return program;
}

}  // namespace rpcrdma::probe
