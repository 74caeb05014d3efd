#pragma once

#include "server/v4/ops/state_operations.hpp"

// What OPEN and GETATTR do about delegations.
namespace rpcrdma::server::v4 {

/// Grants a delegation with an open that has just been made, if it can. The file is the current
/// one, and `found` are its attributes as the OPEN found or left them.
wire::OpenDelegation offer_delegation(Compound& call, const wire::Open::Arguments& arguments,
                                      const storage::FileStat& found, bool may_be_leased);

/// For CLAIM_DELEGATE_CUR: checks the stateid, and returns what the caller was allowed at the
/// grant.
state::StatusOr<storage::Access> check_claim(Compound& call, const wire::FileHandle& file,
                                             const wire::Stateid& stateid);

/// Whether the answer for these attributes is with another client, which holds a write delegation.
bool must_ask_holder(const Compound& call, const storage::FileStat& file,
                     const wire::Bitmap& wanted);

/// The attributes as that client has them (RFC 8881 §10.4.3). None if the call must wait for them.
std::optional<storage::FileStat> as_holder_has_it(Compound& call, storage::FileStat file);

}  // namespace rpcrdma::server::v4
