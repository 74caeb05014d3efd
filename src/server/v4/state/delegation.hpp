#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "nfs/v4/callbacks.hpp"
#include "server/v4/compound.hpp"
#include "server/vfs/wakeup.hpp"

// What the tables hold of delegations (RFC 8881 §10.4). The file layer decides what conflicts with
// one, and these say how far its recall has come.
namespace rpcrdma::server::v4::state {

/// Whose OPEN a delegation came with, and what the exports allowed then. Many share one.
struct Grantee {
  storage::NfsCaller opener;  ///< Its `open` is what that user was allowed.
  std::uint64_t queue_id = 0;
  storage::LeaseTerms terms = 0;
};

struct Delegation {
  /// Stored at a handover: never renumber.
  enum class Phase : std::uint8_t {
    held,
    recalled,
    removed,  ///< Its client has removed the file, and may or may not return it.
    revoked,  ///< Its client has yet to free the stateid.
  };

  std::string file;
  bool writes = false;
  Phase phase = Phase::held;
  bool is_queued = false;     ///< Its CB_RECALL is waiting or in flight.
  std::uint8_t denials = 0;   ///< How often in a row its client has not known the stateid.
  std::uint32_t changes = 0;  ///< How often CB_GETATTR has found the file modified.
  std::shared_ptr<const Grantee> grantee;
  std::shared_ptr<storage::Lease> lease;  ///< Null once it protects nothing.
  std::uint64_t ino = 0;
  std::uint64_t change = 0;  ///< The change attribute when it was granted.

  wire::SessionId session;
  wire::callback::ReferringCall granted_by;

  TimePoint due = TimePoint::max();   ///< Its place in Tables::delegations_due, if it has one.
  TimePoint ends = TimePoint::max();  ///< When it is revoked, if it is recalled.
};

/// A CB_GETATTR, and its answer. Use it under the tables' lock.
struct HolderQuery {
  std::uint64_t number = 0;  ///< The delegation's.
  std::optional<std::uint64_t> size;
  std::uint32_t changes = 0;  ///< See Delegation. 0 if the holder has modified nothing.
  std::uint64_t our_change = 0;
  std::shared_ptr<storage::Wakeup> answered = std::make_shared<storage::Wakeup>();
};

}  // namespace rpcrdma::server::v4::state
