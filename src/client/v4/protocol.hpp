#pragma once

// This directory implements client/protocol for NFSv4.1 and 4.2. ops/ builds the COMPOUND for each
// operation, and state/ owns the client id, the session, the lease and the stateids. Everything
// runs on the mount's event loop, and reaches the server through client/rpc. It calls client/v3
// only for conversions and the side programs.

#include <memory>
#include <utility>

#include "client/protocol/protocol.hpp"
#include "client/v3/acl_ops.hpp"
#include "client/v4/ops/acl_ops.hpp"
#include "client/v4/ops/data_ops.hpp"
#include "client/v4/ops/delegation_ops.hpp"
#include "client/v4/ops/directory_ops.hpp"
#include "client/v4/ops/extent_ops.hpp"
#include "client/v4/ops/metadata_ops.hpp"
#include "client/v4/ops/open_ops.hpp"
#include "client/v4/ops/xattr_ops.hpp"
#include "client/v4/state/lease.hpp"

namespace rpcrdma::client::v4 {

/// The client's NFSv4 state, which lasts from the first call to the server until the last.
struct ClientState {
  ClientState(Scheduler& scheduler, AsyncRpcClient& rpc_client, SessionSettings settings)
      : session(scheduler, rpc_client, std::move(settings)),
        state(session),
        lease(rpc_client, session, state) {}

  Session session;
  StateManager state;
  Lease lease;
};

/// What the export's root said of its server.
struct ServerTraits {
  Limits limits;
  wire::Bitmap supported;
  bool takes_side_programs = false;  ///< NFSv3's programs for ACLs accept NFSv4 filehandles.
};

/// NFS versions 4.1 and 4.2. `rpc_client` must outlive it. Await destroy_server_state() before
/// destroying it.
class V4Protocol final : public Protocol {
 public:
  V4Protocol(AsyncRpcClient& rpc_client, std::unique_ptr<ClientState> client_state,
             const ServerTraits& traits);

  Limits limits() const override { return sizes_.limits(); }
  Features features() const override;
  TimePoint last_heard() const override;
  bool is_server_busy() const override { return session_.busy_log().is_busy(); }
  Async<void> destroy_server_state() override { return client_state_->lease.end(); }
  void shut_down() override;
  void take_over(const std::set<OpenState>& in_use) override {
    client_state_->state.opens().keep_only(in_use);
    client_state_->lease.take_over();
  }

  MetadataOps& metadata_ops() override { return metadata_ops_; }
  DirectoryOps& directory_ops() override { return directory_ops_; }
  OpenOps& open_ops() override { return open_ops_; }
  DataOps& data_ops() override { return data_ops_; }
  LockOps& lock_ops() override { return client_state_->state.locks(); }
  AclOps& acl_ops() override { return acl_ops_; }
  XattrOps& xattr_ops() override { return xattr_ops_; }
  ExtentOps& extent_ops() override { return extent_ops_; }
  DelegationOps& delegation_ops() override { return delegation_ops_; }

 private:
  AsyncRpcClient& rpc_client_;
  std::unique_ptr<ClientState> client_state_;
  Session& session_ = client_state_->session;
  ServerTraits traits_;
  MessageSizes sizes_{rpc_client_, session_, traits_.limits};
  CompoundRunner calls_{session_, client_state_->state};
  v3::CallRunner side_calls_{rpc_client_, session_.settings().timeout_error,
                             session_.settings().logger};
  v3::V3AclOps side_acl_ops_{side_calls_};

  V4MetadataOps metadata_ops_{calls_};
  V4DirectoryOps directory_ops_{calls_, session_, client_state_->state.opens(), sizes_,
                                metadata_ops_};
  V4OpenOps open_ops_{session_, client_state_->state.opens(), client_state_->state.delegations(),
                      sizes_};
  V4DelegationOps delegation_ops_{session_, client_state_->lease, client_state_->state.opens(),
                                  client_state_->state.delegations(), sizes_};
  V4DataOps data_ops_{calls_, sizes_};
  V4AclOps acl_ops_{side_acl_ops_, traits_.takes_side_programs};
  V4XattrOps xattr_ops_{calls_, sizes_};
  V4ExtentOps extent_ops_{calls_, sizes_, metadata_ops_};
};

}  // namespace rpcrdma::client::v4
