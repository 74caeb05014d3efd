#include "admin/doctor/transfer_target.hpp"

#include <fmt/core.h>

#include "admin/probe/pattern.hpp"
#include "admin/probe/protocol.hpp"
#include "support/wording.hpp"

namespace rpcrdma::diagnosis {
namespace {

static_assert(kMaxTransferSize <= probe::kMaxSize);

class ProbeTarget final : public TransferTarget {
 public:
  std::string_view kind() const override { return "probe"; }
  std::string description() const override { return "the server's probe"; }

  Result<void> prepare(TransferDirection /*direction*/, std::size_t /*size*/,
                       std::uint64_t /*count*/) override {
    ++series_;
    return {};
  }

  Call make_call(const Transfer& transfer) override {
    const std::uint64_t position = position_of(transfer);
    if (transfer.direction == TransferDirection::read) {
      return nfs::make_call<probe::Source>({position, static_cast<std::uint32_t>(transfer.size)});
    }
    return nfs::make_call<probe::Sink>({position, payloads_.at(position, transfer.size)});
  }

  Result<void> check(const Transfer& transfer, const Result<Reply>& reply) override {
    if (transfer.direction == TransferDirection::read) {
      const auto given = SyncClient::results_of<probe::Source>(reply);
      return given ? compare_with_pattern(given->data.bytes(), transfer.size, position_of(transfer))
                   : given.error();
    }
    const auto taken = SyncClient::results_of<probe::Sink>(reply);
    return taken ? check_received(taken->size, transfer.size, taken->damage) : taken.error();
  }

 private:
  /// Each transfer carries different bytes, so that stale data in a reused buffer is detected.
  std::uint64_t position_of(const Transfer& transfer) const {
    constexpr std::uint64_t kSeriesApart = 7919;
    constexpr std::uint64_t kTransfersApart = 64;
    return series_ * kSeriesApart + transfer.number * kTransfersApart;
  }

  Payloads payloads_;
  std::uint64_t series_ = 0;
};

}  // namespace

Payloads::Payloads() : bytes_(Buffer::allocate(probe::kPatternPeriod + kMaxTransferSize)) {
  probe::fill_pattern(bytes_.bytes(), 0);
}

Buffer Payloads::at(std::uint64_t position, std::size_t size) const {
  return bytes_.slice(position % probe::kPatternPeriod, size);
}

Result<void> compare_with_pattern(std::span<const std::byte> arrived, std::size_t size,
                                  std::uint64_t position) {
  return check_received(arrived.size(), size, probe::find_damage(arrived, position));
}

Result<void> check_received(std::size_t arrived, std::size_t size,
                            std::optional<std::size_t> damage) {
  if (damage) {
    return Error{ErrorCode::bad_reply, EILSEQ,
                 fmt::format("the data is wrong from offset {}", *damage)};
  }
  if (arrived != size) {
    return Error{ErrorCode::server_fault, EIO,
                 fmt::format("the server moved {} instead of {}", format_bytes(arrived), size)};
  }
  return {};
}

Result<std::unique_ptr<TransferTarget>> choose_target(SyncClient& client,
                                                      const std::optional<OpenExport>& exported) {
  const auto answer = client.ask<probe::Source>({});
  if (answer) {
    return std::unique_ptr<TransferTarget>(std::make_unique<ProbeTarget>());
  }
  const ErrorCode code = answer.error().code;
  if (code != ErrorCode::denied && code != ErrorCode::program_unavailable &&
      code != ErrorCode::version_unavailable) {
    return answer.error();
  }
  if (exported) {
    return choose_file_target(client, *exported);
  }
  return Error{ErrorCode::program_unavailable, answer.error().number,
               code == ErrorCode::denied
                   ? "the server's probe is for hosts that it exports to; add an export to the URL"
                   : "the server has no probe; add an export to the URL"};
}

}  // namespace rpcrdma::diagnosis
