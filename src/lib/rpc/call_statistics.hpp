#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "rpcrdma/status.hpp"

namespace rpcrdma::rpc {

/// One call that is being timed. The table that it came from must be alive when it is ended.
class Tally {
 public:
  /// Counts nothing.
  Tally() = default;
  Tally(ProcedureStatus& row, std::size_t argument_bytes, TimePoint now) noexcept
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
  Tally begin(std::uint32_t program, std::uint32_t version, std::uint32_t procedure,
              std::size_t argument_bytes, TimePoint now);

  std::vector<ProcedureStatus> rows() const;

 private:
  std::map<std::tuple<std::uint32_t, std::uint32_t, std::uint32_t>, ProcedureStatus> rows_;
};

}  // namespace rpcrdma::rpc
