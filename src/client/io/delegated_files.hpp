#pragma once

#include "client/inode/inode.hpp"
#include "client/protocol/delegation_ops.hpp"

namespace rpcrdma::client {

/// Ties the protocol's delegations to their inodes, and answers for the files that have a write
/// delegation.
class DelegatedFiles final : DelegationHolder {
 public:
  DelegatedFiles(Context& context, DelegationOps& delegation_ops, InodeTable& inodes);
  DelegatedFiles(const DelegatedFiles&) = delete;
  DelegatedFiles& operator=(const DelegatedFiles&) = delete;
  ~DelegatedFiles();

  /// Call it after each open at the server, once the attributes from its reply are cached. `asked`
  /// is the time of its call.
  void note_open(Inode& inode, OpenState state, LogicalTime asked);

  DelegationCounts counts() const { return delegation_ops_.counts(); }

 private:
  Async<void> flush(Interruption* interruption, const FileHandle& file) override;
  std::optional<View> view(const FileHandle& file) const override;

  Context& context_;
  DelegationOps& delegation_ops_;
  InodeTable& inodes_;
};

}  // namespace rpcrdma::client
