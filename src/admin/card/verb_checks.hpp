#pragma once

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "admin/doctor/finding.hpp"
#include "admin/doctor/transfer_target.hpp"

namespace rpcrdma::diagnosis {

/// Transfers that make the two ends post one kind of work request.
struct VerbExercise {
  std::string_view check;
  std::vector<TransferDirection> directions;
  std::vector<std::size_t> sizes;

  /// The data stays in the XDR stream, as in a Long Call or Long Reply (RFC 8166 §3.5.3).
  bool is_long = false;
};

/// One for each form that a message can take, from the simplest up.
std::vector<VerbExercise> message_exercises();

/// Every kind of chunk, for a connection with a registration mode of its own.
VerbExercise chunk_exercise();

/// Fails if a transfer does, or if the connection closes although a retransmission then passes.
Finding check_verbs(SyncClient& client, TransferTarget& target, const VerbExercise& exercise);

}  // namespace rpcrdma::diagnosis
