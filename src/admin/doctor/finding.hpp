#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rpcrdma::diagnosis {

enum class CheckStatus : std::uint8_t { ok, warn, fail, skip };

/// A measurement. Its name ends in its unit.
struct Figure {
  std::string name;
  double value = 0;
};

/// The result of one check. Its text may hold any bytes that a peer chose.
struct Finding {
  CheckStatus verdict = CheckStatus::ok;
  std::string detail;  ///< What was seen.

  // The next three members are set only for a warning or a failure.
  /// A string literal from docs/reference/rpcrdmactl.md. Scripts rely on these: never rename one.
  std::string_view cause;
  std::string remedy;
  int number = 0;  ///< The errno value, if a call failed with one.

  std::vector<Figure> figures;

  bool failed() const { return verdict == CheckStatus::fail; }

  /// The detail and the remedy as one line.
  std::string sentence() const { return remedy.empty() ? detail : detail + "; " + remedy; }
};

inline Finding passed(std::string detail) { return {CheckStatus::ok, std::move(detail)}; }

inline Finding skipped(std::string detail) { return {CheckStatus::skip, std::move(detail)}; }

inline Finding warning(std::string_view cause, std::string detail, std::string remedy) {
  return {CheckStatus::warn, std::move(detail), cause, std::move(remedy)};
}

inline Finding failure(std::string_view cause, std::string detail, std::string remedy,
                       int number = 0) {
  return {CheckStatus::fail, std::move(detail), cause, std::move(remedy), number};
}

}  // namespace rpcrdma::diagnosis
