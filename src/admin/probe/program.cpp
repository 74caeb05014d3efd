#include "admin/probe/program.hpp"

#include <chrono>
#include <map>
#include <memory>
#include <utility>

#include "admin/probe/pattern.hpp"
#include "admin/probe/protocol.hpp"

namespace rpcrdma::probe {
namespace {

/// Remembers verdicts briefly: asking for each call would be most of what a benchmark measures.
class Doorkeeper {
 public:
  explicit Doorkeeper(Admission admits) : admits_(std::move(admits)) {}

  bool admits(const Address& peer) {
    const TimePoint now = std::chrono::steady_clock::now();
    if (now >= expiry_ || verdicts_.size() >= kMaxVerdicts) {
      verdicts_.clear();
      expiry_ = now + kMemory;
    }
    const auto [verdict, is_new] = verdicts_.try_emplace(peer.with_port(0));
    if (is_new) {
      verdict->second = admits_(peer);
    }
    return verdict->second;
  }

 private:
  static constexpr std::size_t kMaxVerdicts = 4096;
  static constexpr Duration kMemory = std::chrono::seconds(1);

  Admission admits_;
  std::map<Address, bool> verdicts_;
  TimePoint expiry_;
};

void give_bytes(Request& request) {
  const auto wanted = nfs::decode<SourceArguments>(request.arguments());
  if (!wanted || wanted->size > kMaxSize) {
    return request.refuse(Refusal::bad_arguments);
  }
  const SourceResults results{request.bulk_buffer(wanted->size)};
  fill_pattern(results.data.bytes(), wanted->position);
  request.reply(nfs::encode(results));
}

void take_bytes(Request& request) {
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

Program make_program(Admission admits) {
  const auto doorkeeper = std::make_shared<Doorkeeper>(std::move(admits));
  Program program{.number = kProgram, .version = kVersion};
  for (const auto& [number, serve] :
       {std::pair(Source::kNumber, &give_bytes), std::pair(Sink::kNumber, &take_bytes)}) {
    program.procedures[number].handler = [doorkeeper, answer = serve](Request request) {
      if (doorkeeper->admits(request.peer())) {
        answer(request);
      } else {
        request.refuse(Refusal::weak_credentials);
      }
    };
  }
  return program;
}

}  // namespace rpcrdma::probe
