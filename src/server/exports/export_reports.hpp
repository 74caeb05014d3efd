#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "server/exports/access/name_cache.hpp"
#include "server/exports/table/exports.hpp"

// What a store tells of its exports.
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
  Export entry;
  ExportState state = ExportState::served;
  std::string problem;  ///< Why it is not served.
  ErrorCounts errors;
};

/// What must happen to a call before it runs. It grants nothing.
struct Route {
  /// Calls with the same number use the same export, and may hang together. Those that will be
  /// refused have 0.
  std::uint64_t lane = 0;

  /// If set, have the store learn it and then ask again. Otherwise the call may be told to retry.
  std::optional<Question> question;
};

struct Explanation {
  std::string export_path;         ///< Empty if no export holds the path.
  std::optional<ClientRule> rule;  ///< The one that decides, if any lists the client.
  std::string options;             ///< All that the rule gives.
  std::string reason;              ///< As in the log's refusals. Empty if the client may mount.
  std::string why;
};

}  // namespace rpcrdma::storage
