#pragma once

#include <chrono>
#include <deque>
#include <optional>

#include "client/core/context.hpp"
#include "client/dir/entry_timeouts.hpp"
#include "client/fs/stale_handles.hpp"
#include "client/inode/acl_reader.hpp"
#include "client/inode/attribute_revalidator.hpp"
#include "client/io/write_behind_pool.hpp"
#include "client/protocol/acl_ops.hpp"
#include "client/protocol/metadata_ops.hpp"

namespace rpcrdma::client {

/// Changes an inode's attributes and ACLs, in order with its queued writes.
///
/// A program that unpacks or copies a file sets its times, owner and mode before it closes it.
/// Under a write delegation, those changes wait for the file's data and share its call. That is
/// done only where the server has just allowed the same user the same change, so that no refusal
/// comes late.
class AttributeWriter {
 public:
  AttributeWriter(Context& context, MetadataOps& metadata_ops, AclOps& acl_ops,
                  StaleHandles& stale_handles, AttributeRevalidator& attributes, AclReader& acls,
                  EntryTimeouts& entry_timeouts, WriteBehindPool& write_behind)
      : context_(context),
        metadata_ops_(metadata_ops),
        acl_ops_(acl_ops),
        stale_handles_(stale_handles),
        attributes_(attributes),
        acls_(acls),
        entry_timeouts_(entry_timeouts),
        write_behind_(write_behind) {}

  AsyncResult<void> set_attributes(const Caller& caller, Inode& inode,
                                   const AttributeChanges& changes);

  /// An empty ACL removes the one of that kind. EOPNOTSUPP if the mount or the server has no ACLs.
  AsyncResult<void> set_acl(const Caller& caller, Inode& inode, AclKind kind, const Acl& acl);

 private:
  /// All that decides whether the server allows a change to a file that its user has just made.
  struct Precedent {
    bool operator==(const Precedent&) const = default;

    Credentials user;
    std::uint64_t file_system = 0;
    bool is_owner = false;
    bool sets_mode = false;
    bool sets_times = false;
    std::optional<uid_t> uid;
    std::optional<gid_t> gid;
  };

  static constexpr std::size_t kMaxPrecedents = 16;
  static constexpr Duration kPrecedentLifetime = std::chrono::seconds(10);

  /// None if such a change is never deferred.
  static std::optional<Precedent> precedent_for(const Caller& caller, const Inode& inode,
                                                const AttributeChanges& changes);
  bool is_established(const Precedent& precedent) const;
  void establish(Precedent precedent);

  Context& context_;
  MetadataOps& metadata_ops_;
  AclOps& acl_ops_;
  StaleHandles& stale_handles_;
  AttributeRevalidator& attributes_;
  AclReader& acls_;
  EntryTimeouts& entry_timeouts_;
  WriteBehindPool& write_behind_;
  std::deque<std::pair<Precedent, TimePoint>>
      precedents_;  ///< With their expiry, the oldest first.
};

}  // namespace rpcrdma::client
