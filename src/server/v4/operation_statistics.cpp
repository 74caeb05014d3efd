#include "server/v4/operation_statistics.hpp"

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

}  // namespace

nfs::v4::Opcode main_of(nfs::v4::Opcode earlier, nfs::v4::Opcode later) noexcept {
  return weight_of(later) > weight_of(earlier) ? later : earlier;
}

void OperationStatistics::count_call(nfs::v4::Opcode main, std::size_t argument_bytes,
                                     std::size_t result_bytes, Duration latency) {
  const std::lock_guard lock(mutex_);
  ProcedureStatus& row = rows_[main];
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
  const std::lock_guard lock(mutex_);
  for (const auto& [opcode, counted] : rows_) {
    ProcedureStatus& row = status.procedures.emplace_back(counted);
    row.program = nfs::v4::kProgram;
    row.version = nfs::v4::kVersion;
    row.procedure = static_cast<std::uint32_t>(opcode);
  }
}

}  // namespace rpcrdma::server::v4
