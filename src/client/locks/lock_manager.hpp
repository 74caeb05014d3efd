#pragma once

#include <string_view>

#include <set>
#include "client/core/context.hpp"
#include "client/inode/attribute_revalidator.hpp"
#include "client/inode/inode.hpp"
#include "client/locks/file_locks.hpp"
#include "client/protocol/lock_ops.hpp"
#include "client/protocol/open_ops.hpp"

namespace rpcrdma::client {

/// Gives each inode its FileLocks, and passes the protocol's reports of lost locks on to them.
class LockManager {
 public:
  LockManager(Context& context, LockOps& lock_ops, OpenOps& open_ops, InodeTable& inodes,
              AttributeRevalidator& attributes);
  LockManager(const LockManager&) = delete;
  LockManager& operator=(const LockManager&) = delete;
  ~LockManager() = default;

  /// Makes them on first use. Only with Features::locks.
  FileLocks& of(Inode& inode);

  /// Takes over a predecessor's locks, and adds the opens that only they use to `in_use`.
  void inherit(const InheritedFiles& files, std::set<OpenState>& in_use);

 private:
  void note_lost_locks(const FileHandle& file, std::string_view cause);

  Context& context_;
  LockOps& lock_ops_;
  OpenOps& open_ops_;
  InodeTable& inodes_;
  AttributeRevalidator& attributes_;
};

}  // namespace rpcrdma::client
