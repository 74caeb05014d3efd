#include "admin/doctor/transfer_checks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <vector>

#include "admin/doctor/connect_checks.hpp"
#include "support/wording.hpp"

namespace rpcrdma::diagnosis {
namespace {

/// One packet on any path; one on a usual path; and inline, but more than Ethernet's usual frame.
constexpr std::array<std::size_t, 3> kSmallSizes{1, 701, 3001};

/// More than the largest frame; many packets; and the most that NFS moves. XDR pads the odd ones.
constexpr std::array<std::size_t, 3> kLargeSizes{12287, 65537, kMaxTransferSize};

/// The least that surely does not travel inline to or from the kernel's server.
constexpr std::size_t kLeastLargeSize = 4097;

Result<void> move_once(Session& session, Partner& partner, Direction direction, std::size_t size) {
  if (auto ready = partner.prepare(direction, size, 1); !ready) {
    return ready;
  }
  const Transfer transfer{direction, size};
  return partner.check(transfer, session.call(partner.make_call(transfer)));
}

/// A transfer that got no good result.
struct Mishap {
  Transfer transfer;
  Error error;
  bool broke_connection = false;

  bool is_write() const { return transfer.direction == Direction::write; }

  /// Without the remedy that the library's message may end in.
  std::string detail() const {
    return fmt::format("a {} of {} failed: {}", is_write() ? "write" : "read",
                       spell_bytes(transfer.size),
                       error.message.substr(0, error.message.find("; ")));
  }
};

Finding blame_rdma(const Mishap& mishap) {
  const char* verb = mishap.is_write() ? "Read" : "Write";
  return failure(
      mishap.is_write() ? "rdma_read_fails" : "rdma_write_fails",
      fmt::format("the server's RDMA {}s fail: inline data passes, but {}", verb, mishap.detail()),
      fmt::format("see the server's log and dmesg, and update its card's driver and "
                  "firmware; `ib_{}_bw` tests the same verb{}",
                  mishap.is_write() ? "read" : "write",
                  mishap.broke_connection ? ", and if it passes, compare the two ends' MTU" : ""),
      mishap.error.number);
}

Finding blame_mtu(const Session& session, const Mishap& mishap) {
  return failure(
      "mtu_mismatch",
      "only small messages pass, as when the MTU differs along the path: " + mishap.detail(),
      fmt::format("give both machines and every switch between them the same MTU; "
                  "`ping -M do -s SIZE {}` finds what the path carries",
                  session.url().host),
      mishap.error.number);
}

/// Finds the cause by what else works.
Finding explain_mishap(Session& session, Partner& partner, const Mishap& mishap) {
  const auto [direction, size, number] = mishap.transfer;
  const Error& error = mishap.error;
  if (error.number == EILSEQ) {
    return failure("corruption", mishap.detail(),
                   "keep no data on this path; check both cards' drivers, firmware and memory",
                   EILSEQ);
  }
  if (error.code != ErrorCode::timed_out && error.code != ErrorCode::undeliverable) {
    return failure("transfer_refused", mishap.detail(), "see the server's log", error.number);
  }
  const bool uses_rdma = session.url().transport != Transport::tcp && size >= kLeastLargeSize;
  // The client also gives up as `undeliverable` on a call that breaks every connection.
  if (uses_rdma && error.code == ErrorCode::undeliverable && !mishap.broke_connection) {
    return blame_rdma(mishap);
  }
  session.renew();
  if (size == 1 || !move_once(session, partner, direction, 1)) {
    Finding rpc = check_rpc(session);
    return rpc.failed()
               ? rpc
               : failure("export_stalled", "the server answers NULL, but " + mishap.detail(),
                         "look at the export's file system on the server", error.number);
  }
  if (size > kLargeSizes[1]) {
    return failure("lossy_path",
                   fmt::format("{} pass, but {}", spell_bytes(kLargeSizes[1]), mishap.detail()),
                   "look for dropped packets on the cards and switches, and for RoCE's flow "
                   "control; on a slow path, raise --timeout",
                   error.number);
  }
  const Direction reverse = mishap.is_write() ? Direction::read : Direction::write;
  if (uses_rdma &&
      (size > partner.max_size(reverse) || move_once(session, partner, reverse, size))) {
    return blame_rdma(mishap);
  }
  return blame_mtu(session, mishap);
}

std::vector<std::size_t> sizes_to_try(Bulk bulk, std::size_t limit) {
  std::vector<std::size_t> sizes;
  for (const std::size_t wanted : bulk == Bulk::small ? kSmallSizes : kLargeSizes) {
    const std::size_t size = std::min(wanted, limit);
    if (size >= (bulk == Bulk::small ? 1 : kLeastLargeSize) && !std::ranges::count(sizes, size)) {
      sizes.push_back(size);
    }
  }
  return sizes;
}

}  // namespace

Finding check_transfers(Session& session, Partner& partner, Bulk bulk, Direction direction) {
  const std::vector<std::size_t> sizes = sizes_to_try(bulk, partner.max_size(direction));
  if (sizes.empty()) {
    return skipped(
        fmt::format("found no file that is large enough, with {}", partner.description()));
  }
  const std::size_t closes = session.evidence().closes;
  for (const std::size_t size : sizes) {
    if (const auto moved = move_once(session, partner, direction, size); !moved) {
      return explain_mishap(session, partner,
                            {{direction, size}, moved.error(), session.evidence().closes > closes});
    }
  }
  std::string detail = fmt::format(
      "{} to {}, {} with {}", spell_bytes(sizes.front()), spell_bytes(sizes.back()),
      partner.verifies() ? "verified" : "carried but not compared,", partner.description());
  if (const Evidence evidence = session.evidence(); evidence.closes > closes) {
    return warning("connection_lost", fmt::format("{}, after a loss: {}", detail, evidence.message),
                   "see the server's log, and look for errors on the link");
  }
  return passed(std::move(detail));
}

}  // namespace rpcrdma::diagnosis
