#pragma once

#include <chrono>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "server/exports/access/name_service.hpp"

namespace rpcrdma::storage {

/// Something that a decision about access may need to know. The addresses have no port.
struct Question {
  enum class Kind : std::uint8_t {
    name_of_client,      ///< Its name, if that leads back to it, or else "".
    client_is_host,      ///< Whether `name` has its address.
    client_in_netgroup,  ///< Whether it is in the netgroup `name`.
    groups_of_user,
  };

  Kind kind = Kind::name_of_client;
  Address client;
  std::string name;
  std::uint32_t uid = 0;

  auto operator<=>(const Question&) const = default;

  /// Completes "cannot look up ...".
  std::string to_string() const;
};

using Answer = std::variant<bool, std::string, std::vector<std::uint32_t>>;

/// What the name service has said. Asking it is a step of its own, so that it never holds up a
/// thread that others need. Thread-safe.
class NameCache {
 public:
  static constexpr std::size_t kMaxAnswers = 65536;
  static constexpr std::chrono::minutes kAnswerLifetime{15};
  static constexpr std::chrono::seconds kFailureLifetime{2};

  struct Memory {
    std::optional<Answer> answer;  ///< None if it was never asked, or could not tell.
    bool fresh = false;
  };

  explicit NameCache(std::shared_ptr<NameService> service) : service_(std::move(service)) {}

  /// Never blocks.
  Memory recall(const Question& question) const;

  /// Asks the name service, unless the memory is fresh. It blocks.
  void learn(const Question& question);

  void expire_all();

 private:
  struct Entry {
    std::optional<Answer> answer;
    std::chrono::steady_clock::time_point expires;
  };

  std::optional<Answer> ask(const Question& question);
  std::optional<bool> has_address(const std::string& host, const Address& client);
  std::optional<std::string> confirmed_name(const Address& client);
  std::optional<bool> in_netgroup(const std::string& netgroup, const Address& client);

  std::shared_ptr<NameService> service_;
  mutable std::mutex mutex_;
  std::map<Question, Entry> entries_;
  std::deque<std::map<Question, Entry>::iterator> oldest_first_;
};

/// The questions of one decision. It never blocks.
class Inquiry {
 public:
  explicit Inquiry(const NameCache& cache) : cache_(cache) {}

  /// An answer that has just expired is still given, since a call is held back for a fresh one
  /// before it is queued, and must not fail for having waited in the queue.
  template <typename Value>
  std::optional<Value> ask(const Question& question) {
    NameCache::Memory memory = cache_.recall(question);
    if (!memory.fresh && !to_learn_) {
      to_learn_ = question;
    }
    if (!memory.answer) {
      unanswered_ = question;
      return std::nullopt;
    }
    return std::get<Value>(std::move(*memory.answer));
  }

  /// The first question with no fresh memory.
  const std::optional<Question>& to_learn() const noexcept { return to_learn_; }

  /// If there is one, nothing can be decided.
  const std::optional<Question>& unanswered() const noexcept { return unanswered_; }

 private:
  const NameCache& cache_;
  std::optional<Question> to_learn_;
  std::optional<Question> unanswered_;
};

}  // namespace rpcrdma::storage
