#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "client/core/types.hpp"

namespace rpcrdma::client {

/// The cached summary of a file's ACLs.
struct KnownAcls {
  /// Longer ACLs are not cached whole, and are fetched each time that they are read.
  static constexpr std::size_t kMaxEntries = 32;

  static std::shared_ptr<const KnownAcls> of(const Acls& acls);
  static std::shared_ptr<const KnownAcls> none();

  /// For a server that will not show the ACLs, so that any user may be denied.
  static std::shared_ptr<const KnownAcls> withheld();

  /// Whether a file that is made in this directory is sure to have no ACL.
  bool passes_on_nothing() const noexcept { return lists && !inherited; }

  bool has_access_acl = false;
  bool bars_a_searcher = false;     ///< Somebody lacks the right to search, whatever the mode says.
  std::optional<mode_t> inherited;  ///< By a default ACL, the most that a new file may be given.
  std::optional<Acls> lists;
};

}  // namespace rpcrdma::client
