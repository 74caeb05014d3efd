#pragma once

// This directory builds the COMPOUND for each operation of client/protocol, and decodes its
// results. It owns no state at the server. Everything runs on the mount's event loop, and calls
// client/v4/state for the session and the stateids.

#include "client/v4/state/session.hpp"
#include "client/v4/state/state_manager.hpp"

namespace rpcrdma::client::v4 {

/// Runs a COMPOUND in the session, and turns a failed operation into an errno.
class CompoundRunner {
 public:
  /// The callers whose opens supply the stateids for reading and for writing. Either may be null,
  /// but not both. Only COPY has both.
  struct IoCallers {
    const Caller* reader = nullptr;
    const Caller* writer = nullptr;
  };

  /// Builds the COMPOUND, given the stateids for reading and for writing.
  using Builder = Function<Compound(const wire::Stateid&, const wire::Stateid&)>;

  CompoundRunner(Session& session, StateManager& state) : session_(session), state_(state) {}

  /// Succeeds only if all the essential operations did.
  AsyncResult<CompoundResult> call(const Caller& caller, Compound& compound);

  /// The same for a COMPOUND that carries stateids. If the server rejects one, the state is
  /// recovered, and the COMPOUND is built and sent again.
  AsyncResult<CompoundResult> call_with_stateids(IoCallers callers, const Builder& build,
                                                 Fence fence);

  /// Call it before a change to who may use the file. The server judges a call that has no open's
  /// stateid by the file's present mode, so it must first have the opens that were made locally.
  Async<void> claim_opens(const Caller& caller, const FileHandle& file);

 private:
  Session& session_;
  StateManager& state_;
};

}  // namespace rpcrdma::client::v4
