#include "server/v4/operation_statistics.hpp"

#include <algorithm>
#include <functional>
#include <vector>

#include "support/latency_histogram.hpp"

namespace rpcrdma::server::v4 {
namespace {

int weight_of(nfs::v4::Opcode opcode) noexcept {
  using enum nfs::v4::Opcode;
  if (opcode == sequence || opcode == illegal) {
    return opcode == sequence ? 1 : 0;
  }
  if (opcode == putfh || opcode == putrootfh || opcode == putpubfh || opcode == savefh ||
      opcode == restorefh || opcode == getfh) {
    return 2;
  }
  if (opcode == getattr || opcode == verify || opcode == nverify) {
    return 3;
  }
  return opcode == access ? 4 : (opcode == lookup ? 5 : 6);
}

void add_row(ProcedureStatus& sum, const ProcedureStatus& row) {
  sum.calls += row.calls;
  sum.argument_bytes += row.argument_bytes;
  sum.result_bytes += row.result_bytes;
  std::ranges::transform(sum.latency.counts, row.latency.counts, sum.latency.counts.begin(),
                         std::plus());
  sum.latency.sum += row.latency.sum;
}

}  // namespace

nfs::v4::Opcode main_of(nfs::v4::Opcode earlier, nfs::v4::Opcode later) noexcept {
  return weight_of(later) > weight_of(earlier) ? later : earlier;
}

void OperationStatistics::count_call(nfs::v4::Opcode main, std::size_t argument_bytes,
                                     std::size_t result_bytes, Duration latency) {
  Part& part = parts_.local();
  const std::lock_guard lock(part.mutex);
  ProcedureStatus& row = part.rows[main];
  ++row.calls;
  row.argument_bytes += argument_bytes;
  row.result_bytes += result_bytes;
  add_latency(row.latency, latency);
}

void OperationStatistics::amend(ServerStatus& status) const {
  status.duplicates += duplicates_;
  std::erase_if(status.procedures, [](const ProcedureStatus& row) {
    return row.program == nfs::v4::kProgram && row.version == nfs::v4::kVersion &&
           row.procedure == nfs::v4::kCompoundProcedure;
  });
  Rows sums;
  for (Part& part : parts_) {
    const std::lock_guard lock(part.mutex);
    for (const auto& [opcode, counted] : part.rows) {
      add_row(sums[opcode], counted);
    }
  }
  for (const auto& [opcode, counted] : sums) {
    ProcedureStatus& row = status.procedures.emplace_back(counted);
    row.program = nfs::v4::kProgram;
    row.version = nfs::v4::kVersion;
    row.procedure = static_cast<std::uint32_t>(opcode);
  }
}

}  // namespace rpcrdma::server::v4
