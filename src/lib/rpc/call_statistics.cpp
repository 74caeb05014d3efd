#include "lib/rpc/call_statistics.hpp"

#include <utility>

#include "support/latency_histogram.hpp"

namespace rpcrdma::rpc {

void CallTimer::end(std::optional<std::size_t> result_bytes, TimePoint now) noexcept {
  if (ProcedureStatus* row = std::exchange(row_, nullptr)) {
    ++row->calls;
    row->errors += result_bytes ? 0U : 1U;
    row->argument_bytes += argument_bytes_;
    row->result_bytes += result_bytes.value_or(0);
    add_latency(row->latency, now - began_);
  }
}

CallTimer CallStatistics::begin(std::uint32_t program, std::uint32_t version,
                                std::uint32_t procedure, std::size_t argument_bytes,
                                TimePoint now) {
  ProcedureStatus*& row = recent_[procedure % recent_.size()];
  if (row == nullptr || row->procedure != procedure || row->program != program ||
      row->version != version) {
    row = find_row(program, version, procedure);
  }
  return row != nullptr ? CallTimer(*row, argument_bytes, now) : CallTimer();
}

ProcedureStatus* CallStatistics::find_row(std::uint32_t program, std::uint32_t version,
                                          std::uint32_t procedure) {
  const std::tuple key{program, version, procedure};
  auto row = rows_.find(key);
  if (row == rows_.end()) {
    if (rows_.size() >= ProcedureStatus::kMaxListed) {
      return nullptr;
    }
    row = rows_.emplace(key, ProcedureStatus{program, version, procedure}).first;
  }
  return &row->second;
}

void CallStatistics::add(const std::vector<ProcedureStatus>& rows) {
  for (const ProcedureStatus& more : rows) {
    if (ProcedureStatus* row = find_row(more.program, more.version, more.procedure)) {
      add_counts(*row, more);
    }
  }
}

std::vector<ProcedureStatus> CallStatistics::rows() const {
  std::vector<ProcedureStatus> rows;
  rows.reserve(rows_.size());
  for (const auto& [key, row] : rows_) {
    rows.push_back(row);
  }
  return rows;
}

}  // namespace rpcrdma::rpc
