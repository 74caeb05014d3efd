#include "admin/doctor/transfer_checks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <vector>

#include "admin/doctor/connect_checks.hpp"
#include "support/wording.hpp"

namespace rpcrdma::diagnosis {
namespace {

/// Sizes that fit: one packet on any path; one packet on a usual path; the inline threshold, but
/// not a standard Ethernet frame.
constexpr std::array<std::size_t, 3> kSmallSizes{1, 701, 3001};

/// Sizes of more than a jumbo frame, of many packets, and of the largest READ or WRITE. The odd
/// sizes exercise XDR padding.
constexpr std::array<std::size_t, 3> kLargeSizes{12287, 65537, kMaxTransferSize};

/// The smallest size that never travels inline to or from the kernel's server.
constexpr std::size_t kMinLargeSize = 4097;

Result<void> transfer_once(SyncClient& client, TransferTarget& target, TransferDirection direction,
                           std::size_t size) {
  if (auto ready = target.prepare(direction, size, 1); !ready) {
    return ready;
  }
  const Transfer transfer{direction, size};
  return target.check(transfer, client.call(target.make_call(transfer)));
}

/// A transfer that got no good result.
struct FailedTransfer {
  Transfer transfer;
  Error error;
  bool broke_connection = false;

  bool is_write() const { return transfer.direction == TransferDirection::write; }

  /// Without the remedy that the library's message may end in.
  std::string detail() const {
    return fmt::format("a {} of {} failed: {}", is_write() ? "write" : "read",
                       format_bytes(transfer.size),
                       error.message.substr(0, error.message.find("; ")));
  }
};

Finding rdma_failure(const FailedTransfer& failed) {
  const char* verb = failed.is_write() ? "Read" : "Write";
  return failure(
      failed.is_write() ? "rdma_read_fails" : "rdma_write_fails",
      fmt::format("the server's RDMA {}s fail: inline data passes, but {}", verb, failed.detail()),
      fmt::format("see the server's log and dmesg, and update its card's driver and "
                  "firmware; `ib_{}_bw` tests the same verb{}",
                  failed.is_write() ? "read" : "write",
                  failed.broke_connection ? ", and if it passes, compare the two ends' MTU" : ""),
      failed.error.number);
}

Finding mtu_failure(const SyncClient& client, const FailedTransfer& failed) {
  return failure(
      "mtu_mismatch",
      "only small messages pass, as when the MTU differs along the path: " + failed.detail(),
      fmt::format("give both machines and every switch between them the same MTU; "
                  "`ping -M do -s SIZE {}` finds what the path carries",
                  client.url().host),
      failed.error.number);
}

/// Narrows the cause down by trying other sizes and the other direction.
Finding explain_failed_transfer(SyncClient& client, TransferTarget& target,
                                const FailedTransfer& failed) {
  const auto [direction, size, number] = failed.transfer;
  const Error& error = failed.error;
  if (error.number == EILSEQ) {
    return failure("corruption", failed.detail(),
                   "keep no data on this path; check both cards' drivers, firmware and memory",
                   EILSEQ);
  }
  if (error.code != ErrorCode::timed_out && error.code != ErrorCode::undeliverable) {
    return failure("transfer_refused", failed.detail(), "see the server's log", error.number);
  }
  const bool uses_rdma = client.url().transport != Transport::tcp && size >= kMinLargeSize;
  // The client also gives up as `undeliverable` on a call that breaks every connection.
  if (uses_rdma && error.code == ErrorCode::undeliverable && !failed.broke_connection) {
    return rdma_failure(failed);
  }
  client.reset();
  if (size == 1 || !transfer_once(client, target, direction, 1)) {
    Finding rpc = check_rpc(client);
    return rpc.failed()
               ? rpc
               : failure("export_stalled", "the server answers NULL, but " + failed.detail(),
                         "look at the export's file system on the server", error.number);
  }
  if (size > kLargeSizes[1]) {
    return failure("lossy_path",
                   fmt::format("{} pass, but {}", format_bytes(kLargeSizes[1]), failed.detail()),
                   "look for dropped packets on the cards and switches, and for RoCE's flow "
                   "control; on a slow path, raise --timeout",
                   error.number);
  }
  const TransferDirection reverse =
      failed.is_write() ? TransferDirection::read : TransferDirection::write;
  if (uses_rdma &&
      (size > target.max_size(reverse) || transfer_once(client, target, reverse, size))) {
    return rdma_failure(failed);
  }
  return mtu_failure(client, failed);
}

std::vector<std::size_t> sizes_to_try(SizeClass size_class, std::size_t limit) {
  std::vector<std::size_t> sizes;
  for (const std::size_t wanted : size_class == SizeClass::small ? kSmallSizes : kLargeSizes) {
    const std::size_t size = std::min(wanted, limit);
    if (size >= (size_class == SizeClass::small ? 1 : kMinLargeSize) &&
        !std::ranges::count(sizes, size)) {
      sizes.push_back(size);
    }
  }
  return sizes;
}

}  // namespace

Finding check_transfers(SyncClient& client, TransferTarget& target, SizeClass size_class,
                        TransferDirection direction) {
  const std::vector<std::size_t> sizes = sizes_to_try(size_class, target.max_size(direction));
  if (sizes.empty()) {
    return skipped(
        fmt::format("found no file that is large enough, with {}", target.description()));
  }
  const std::size_t closes = client.events().closes;
  for (const std::size_t size : sizes) {
    if (const auto moved = transfer_once(client, target, direction, size); !moved) {
      return explain_failed_transfer(
          client, target, {{direction, size}, moved.error(), client.events().closes > closes});
    }
  }
  std::string detail = fmt::format(
      "{} to {}, {} with {}", format_bytes(sizes.front()), format_bytes(sizes.back()),
      target.verifies() ? "verified" : "carried but not compared,", target.description());
  if (const ConnectionEvents events = client.events(); events.closes > closes) {
    return warning("connection_lost", fmt::format("{}, after a loss: {}", detail, events.message),
                   "see the server's log, and look for errors on the link");
  }
  return passed(std::move(detail));
}

std::optional<Finding> clean_up(TransferTarget* target) {
  const Result<void> removed = target != nullptr ? target->clean_up() : Result<void>();
  if (removed) {
    return std::nullopt;
  }
  return warning("scratch_file_left", removed.error().message,
                 "remove it yourself; nothing needs it");
}

}  // namespace rpcrdma::diagnosis
