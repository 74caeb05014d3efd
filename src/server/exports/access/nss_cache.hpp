#pragma once

// This directory owns the access decision for a client, the name lookups that it needs, and the log
// of refusals. Any thread may decide from the cache, the event loop included. Only threads that may
// block resolve a query. It may call the exports table and the C library's name service.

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
#include "server/vfs/read_mostly_mutex.hpp"

namespace rpcrdma::storage {

/// A name service (NSS) lookup that an access decision may need. The addresses have no port.
struct NssQuery {
  enum class Kind : std::uint8_t {
    name_of_client,      ///< The client's forward-confirmed name, or "".
    client_is_host,      ///< Whether `name` resolves to the client.
    client_in_netgroup,  ///< Whether the client is in the netgroup `name`.
    groups_of_user,
  };

  Kind kind = Kind::name_of_client;
  Address client;
  std::string name;
  std::uint32_t uid = 0;

  auto operator<=>(const NssQuery&) const = default;

  /// Completes "cannot look up ...".
  std::string to_string() const;
};

using NssAnswer = std::variant<bool, std::string, std::vector<std::uint32_t>>;

/// Caches the results of DNS, netgroup and group lookups. Resolving a query is a separate step from
/// reading the cache, so that a slow name service never holds up a thread that other calls need.
/// Thread-safe.
class NssCache {
 public:
  static constexpr std::size_t kMaxAnswers = 65536;
  static constexpr std::chrono::minutes kAnswerLifetime{15};
  static constexpr std::chrono::seconds kFailureLifetime{2};

  struct CachedAnswer {
    std::optional<NssAnswer> answer;  ///< None if never resolved, or if that failed.
    bool fresh = false;
  };

  explicit NssCache(std::shared_ptr<NameService> service) : service_(std::move(service)) {}

  /// Never blocks.
  CachedAnswer lookup(const NssQuery& query) const;

  /// Asks the name service, unless the cached answer is fresh. It blocks.
  void resolve_query(const NssQuery& query);

  void expire_all();

 private:
  struct Entry {
    std::optional<NssAnswer> answer;
    std::chrono::steady_clock::time_point expires;
  };

  std::optional<NssAnswer> ask(const NssQuery& query);
  std::optional<bool> has_address(const std::string& host, const Address& client);
  std::optional<std::string> confirmed_name(const Address& client);
  std::optional<bool> in_netgroup(const std::string& netgroup, const Address& client);

  std::shared_ptr<NameService> service_;
  ReadMostlyMutex mutex_;
  std::map<NssQuery, Entry> entries_;
  std::deque<std::map<NssQuery, Entry>::iterator> oldest_first_;
};

/// Reads the cache for one access decision, and records which queries are missing from it. It never
/// blocks.
class NssLookups {
 public:
  explicit NssLookups(const NssCache& cache) : cache_(cache) {}

  /// Also returns an answer that has expired. A call waits for fresh answers before it is queued,
  /// and must not fail because they expired while it was in the queue.
  template <typename Value>
  std::optional<Value> ask(const NssQuery& query) {
    NssCache::CachedAnswer cached = cache_.lookup(query);
    if (!cached.fresh && !query_to_resolve_) {
      query_to_resolve_ = query;
    }
    if (!cached.answer) {
      unanswered_ = query;
      return std::nullopt;
    }
    return std::get<Value>(std::move(*cached.answer));
  }

  /// The first query that had no fresh answer.
  const std::optional<NssQuery>& query_to_resolve() const noexcept { return query_to_resolve_; }

  /// A query that had no answer at all. If there is one, access cannot be decided.
  const std::optional<NssQuery>& unanswered() const noexcept { return unanswered_; }

 private:
  const NssCache& cache_;
  std::optional<NssQuery> query_to_resolve_;
  std::optional<NssQuery> unanswered_;
};

}  // namespace rpcrdma::storage
