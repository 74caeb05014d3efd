#include "admin/card/verb_checks.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "rpcrdma/xdr.hpp"
#include "support/wording.hpp"

namespace rpcrdma::diagnosis {
namespace {

constexpr const char* kReportRemedy =
    "see dmesg, update the card's driver and firmware, and send us this report";

void remove_data_chunks(Call& call) {
  Buffer whole = Buffer::allocate(call.arguments.size());
  call.arguments.copy_to(whole.bytes());
  call.arguments = {.stream = std::move(whole)};
  call.max_results_size += xdr_padded(std::exchange(call.max_bulk_size, 0));
}

Result<void> exercise_once(SyncClient& client, TransferTarget& target, const Transfer& transfer,
                           bool is_long) {
  if (auto ready = target.prepare(transfer.direction, transfer.size, 1); !ready) {
    return ready;
  }
  Call call = target.make_call(transfer);
  if (is_long) {
    remove_data_chunks(call);
  }
  const std::size_t closes = client.events().closes;
  Result<void> outcome = target.check(transfer, client.call(std::move(call)));
  if (const ConnectionEvents events = client.events(); events.closes > closes) {
    return Error{ErrorCode::unreachable, outcome ? ECONNRESET : outcome.error().number,
                 events.message};
  }
  return outcome;
}

}  // namespace

std::vector<VerbExercise> message_exercises() {
  using enum TransferDirection;
  // Devices take from 32 to 220 bytes inline, and some fewer than they claim. Steps of one XDR
  // unit meet each such limit from both sides.
  std::vector<std::size_t> tiny;
  for (std::size_t size = 1; size < 200; size += 4) {
    tiny.push_back(size);
  }
  return {{"inline_send", {write, read}, tiny},
          {"send", {write, read}, {301, 701, 3001}},
          {"rdma_read", {write}, {12287, 65537, kMaxTransferSize}},
          {"rdma_write", {read}, {12287, 65537, kMaxTransferSize}},
          {"long_call", {write}, {12287, 65537}, true},
          {"long_reply", {read}, {12287, 65537}, true}};
}

VerbExercise chunk_exercise() {
  return {
      "", {TransferDirection::write, TransferDirection::read}, {12287, 65537, kMaxTransferSize}};
}

Finding check_verbs(SyncClient& client, TransferTarget& target, const VerbExercise& exercise) {
  std::size_t count = 0;
  std::size_t largest = 0;
  for (const TransferDirection direction : exercise.directions) {
    for (const std::size_t size : exercise.sizes) {
      if (size > target.max_size(direction)) {
        break;
      }
      if (const auto moved = exercise_once(client, target, {direction, size}, exercise.is_long);
          !moved) {
        client.reset();
        return failure(moved.error().number == EILSEQ ? "corruption" : "verb_fails",
                       fmt::format("a {} of {} failed: {}",
                                   direction == TransferDirection::write ? "write" : "read",
                                   format_bytes(size), moved.error().message),
                       kReportRemedy, moved.error().number);
      }
      ++count;
      largest = std::max(largest, size);
    }
  }
  if (count == 0) {
    return skipped("found no file that is large enough, with " + target.description());
  }
  return passed(fmt::format("{} of up to {}, {}", format_count(count, "transfer"),
                            format_bytes(largest),
                            target.verifies() ? "verified" : "carried but not compared"));
}

}  // namespace rpcrdma::diagnosis
