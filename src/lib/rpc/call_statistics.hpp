#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "rpcrdma/status.hpp"

namespace rpcrdma::rpc {

/// Times one call. The CallStatistics that it came from must still exist when end() is called.
class CallTimer {
 public:
  /// Counts nothing.
  CallTimer() = default;
  CallTimer(ProcedureStatus& row, std::size_t argument_bytes, TimePoint now) noexcept
      : row_(&row), argument_bytes_(argument_bytes), began_(now) {}

  /// A call that failed has no `result_bytes`. Only the first end counts.
  void end(std::optional<std::size_t> result_bytes, TimePoint now) noexcept;

 private:
  ProcedureStatus* row_ = nullptr;
  std::size_t argument_bytes_ = 0;
  TimePoint began_;
};

/// The counts for each procedure. Only a procedure's first call allocates. Loop's thread only.
class CallStatistics {
 public:
  CallStatistics() = default;
  CallStatistics(const CallStatistics&) = delete;
  CallStatistics& operator=(const CallStatistics&) = delete;

  CallTimer begin(std::uint32_t program, std::uint32_t version, std::uint32_t procedure,
                  std::size_t argument_bytes, TimePoint now);

  std::vector<ProcedureStatus> rows() const;

  /// Adds the counts of another loop.
  void add(const std::vector<ProcedureStatus>& rows);

 private:
  /// Null if the table is full.
  ProcedureStatus* find_row(std::uint32_t program, std::uint32_t version, std::uint32_t procedure);

  std::map<std::tuple<std::uint32_t, std::uint32_t, std::uint32_t>, ProcedureStatus> rows_;
  std::array<ProcedureStatus*, 32> recent_{};  ///< By procedure number, to spare most lookups.
};

}  // namespace rpcrdma::rpc
