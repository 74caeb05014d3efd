#pragma once

#include <cstddef>
#include <cstdint>

#include "nfs/xdr/codec.hpp"
#include "rpcrdma/call.hpp"

namespace rpcrdma::nfs {

/// The base of each procedure's type, which adds a `kName`. The two functions give the sizes that a
/// Call needs. A procedure whose results grow with its arguments declares its own.
template <std::uint32_t Program, std::uint32_t Version, std::uint32_t Number,
          typename ArgumentsType, typename ResultsType, std::size_t MaxResultsSize>
struct Procedure {
  static constexpr std::uint32_t kProgram = Program;
  static constexpr std::uint32_t kVersion = Version;
  static constexpr std::uint32_t kNumber = Number;
  using Arguments = ArgumentsType;
  using Results = ResultsType;

  static constexpr std::size_t max_results_size(const Arguments&) { return MaxResultsSize; }
  static constexpr std::size_t max_bulk_size(const Arguments&) { return 0; }
};

/// A call that lacks only its credentials.
template <typename Procedure>
Call make_call(const typename Procedure::Arguments& arguments) {
  return {.program = Procedure::kProgram,
          .version = Procedure::kVersion,
          .procedure = Procedure::kNumber,
          .arguments = encode(arguments),
          .max_results_size = Procedure::max_results_size(arguments),
          .max_bulk_size = Procedure::max_bulk_size(arguments)};
}

}  // namespace rpcrdma::nfs
