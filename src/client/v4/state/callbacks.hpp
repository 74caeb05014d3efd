#pragma once

#include <cstdint>
#include <memory>

#include "client/v4/state/locks.hpp"
#include "rpcrdma/program.hpp"

namespace rpcrdma::client::v4 {

/// The first of the transient numbers (RFC 5531 §7.3).
inline constexpr std::uint32_t kCallbackProgram = 0x4000'0000;
inline constexpr std::uint32_t kMaxCallbackOperations = 8;

struct CallbackTargets {
  Session& session;
  Locks& locks;
  Delegations& delegations;
};

/// Answers the server's calls (RFC 8881 §20), for as long as `targets` lives.
Program callback_program(std::weak_ptr<CallbackTargets> targets);

}  // namespace rpcrdma::client::v4
