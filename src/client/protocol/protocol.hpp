#pragma once

// This directory holds the interfaces between the client's caches and an NFS version, one for each
// job. It owns no state. client/v3 and client/v4 implement the interfaces, and each user holds only
// those that it needs. Everything runs on the mount's event loop, and may call only client/core.

#include <set>
#include "client/protocol/acl_ops.hpp"
#include "client/protocol/data_ops.hpp"
#include "client/protocol/defaults.hpp"
#include "client/protocol/delegation_ops.hpp"
#include "client/protocol/directory_ops.hpp"
#include "client/protocol/extent_ops.hpp"
#include "client/protocol/lock_ops.hpp"
#include "client/protocol/metadata_ops.hpp"
#include "client/protocol/open_ops.hpp"
#include "client/protocol/server_info.hpp"
#include "client/protocol/xattr_ops.hpp"

namespace rpcrdma::client {

/// One NFS version on one export. It owns an implementation of each interface, and they live as
/// long as it does.
///
/// A protocol caches nothing. It retries a call after JUKEBOX, DELAY or GRACE, and turns a reply
/// that contradicts itself into EIO.
class Protocol : public ServerInfo {
 public:
  virtual MetadataOps& metadata_ops() = 0;
  virtual DirectoryOps& directory_ops() = 0;
  virtual OpenOps& open_ops() = 0;
  virtual DataOps& data_ops() = 0;
  virtual LockOps& lock_ops() = 0;
  virtual AclOps& acl_ops() = 0;
  virtual XattrOps& xattr_ops() = 0;
  virtual ExtentOps& extent_ops() = 0;
  virtual DelegationOps& delegation_ops() { return no_delegations_; }

  /// For a successor, once the locks are inherited: joins the server as the same client, and closes
  /// the predecessor's opens that are not `in_use`. Calls wait until that is done.
  virtual void take_over(const std::set<OpenState>& /*in_use*/) {}

  /// Frees what the server keeps for this mount, with a timeout of its own. Await it just before
  /// shut_down().
  virtual Async<void> destroy_server_state() { return nothing_to_do(); }

  /// Fails every call, now and from now on, and releases every fence.
  virtual void shut_down() = 0;

 private:
  DelegationOps no_delegations_;
};

}  // namespace rpcrdma::client
