#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "server/exports/access/nss_cache.hpp"
#include "server/exports/table/exports.hpp"

// What a FileStore reports about its exports.
namespace rpcrdma::storage {

enum class ExportState : std::uint8_t { served, not_mounted, not_answering, failed };

std::string_view to_string(ExportState state) noexcept;

/// Calls that an export's file system has failed, since the export began to be served.
struct ErrorCounts {
  std::uint64_t no_space = 0;
  std::uint64_t quota = 0;
  std::uint64_t io = 0;

  bool operator==(const ErrorCounts&) const = default;
};

struct ExportStatus {
  ExportEntry entry;
  ExportState state = ExportState::served;
  std::string problem;  ///< Why it is not served.
  ErrorCounts errors;
};

/// Which worker queue a call belongs on, and any lookup that must come first. It grants no access.
struct QueueSelection {
  /// Calls with the same id use the same export, and may hang together. Calls that will be refused
  /// have 0.
  std::uint64_t queue_id = 0;

  /// If set, call FileStore::resolve_query() and select again. Otherwise the call may be told to
  /// retry.
  std::optional<NssQuery> query;
};

struct Explanation {
  std::string export_path;         ///< Empty if no export holds the path.
  std::optional<ClientRule> rule;  ///< The deciding rule, if any lists the client.
  std::string options;             ///< The rule's options, in full.
  std::string reason;              ///< As in the log's refusals. Empty if the client may mount.
  std::string why;
};

}  // namespace rpcrdma::storage
