#pragma once

#include <string_view>

#include "server/v4/state/state_manager.hpp"
#include "server/vfs/bytes.hpp"

// Helpers that the session, open and lock operations share.
namespace rpcrdma::server::v4 {

inline std::string_view key_of(const CompoundFh& file) { return storage::as_text(file.bytes()); }

/// Replaces the special "current stateid" with the filehandle's stateid (RFC 8881 §16.2.3.1.2).
inline wire::Stateid resolve_stateid(const CompoundFh& file, const wire::Stateid& given) {
  return given == wire::kCurrentStateid ? file.stateid : given;
}

/// The status of a failure to open or lock.
Status open_failure(storage::Errno why);

/// Returns `status`, and logs it if it says that the client has reached a limit.
Status log_if_at_limit(Compound& call, Status status);

}  // namespace rpcrdma::server::v4
