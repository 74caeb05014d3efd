#pragma once

#include <string_view>

#include "server/v4/state/keeper.hpp"
#include "server/vfs/bytes.hpp"

// What the families of operations on state share.
namespace rpcrdma::server::v4 {

inline std::string_view key_of(const Place& file) { return storage::as_text(file.bytes()); }

/// The stateid that an operation on `file` means (RFC 8881 §16.2.3.1.2).
inline wire::Stateid resolve(const Place& file, const wire::Stateid& given) {
  return given == wire::kCurrentStateid ? file.state : given;
}

/// The status of a failure to open or lock.
Status open_failure(storage::Errno why);

/// Gives `status` back, and logs it if it says that the client has reached a limit.
Status noting_limit(Compound& call, Status status);

}  // namespace rpcrdma::server::v4
