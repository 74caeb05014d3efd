#pragma once

#include "client/v4/state/session.hpp"
#include "nfs/v4/opens.hpp"

namespace rpcrdma::client::v4 {

/// A stateid, and the epoch in which it is valid. Its seqid is 0, which means the latest.
struct HeldStateid {
  wire::Stateid value;
  Epoch epoch = 0;  ///< 0 if there is none.

  static HeldStateid of(const wire::Stateid& id, Epoch epoch) { return {{0, id.other}, epoch}; }
  bool operator==(const HeldStateid&) const = default;

  static void fields(auto& self, auto& wire) {
    wire(self.value.other.high, self.value.other.low, self.epoch);
  }
};

/// What an open and a delegation have in common.
struct HeldState {
  FileHandle file;
  Credentials opener;
  HeldStateid stateid;
  Record saved;  ///< For as long as the server may have it.
};

/// Whether the status means that the server does not accept the stateid that it was given.
constexpr bool is_stateid_error(Status status) {
  return status == Status::bad_stateid || status == Status::stale_stateid ||
         status == Status::expired || status == Status::admin_revoked ||
         status == Status::deleg_revoked;
}

}  // namespace rpcrdma::client::v4
