#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>

#include "rpcrdma/function.hpp"

// Reading the exports touches file systems and name servers, any of which may never answer.
namespace rpcrdma::storage {

/// How long one file system or name server may hold up a start or a reload.
inline constexpr std::chrono::seconds kStuckTimeout{3};

/// Runs `work` on a thread of its own, and returns whether it ended within kStuckTimeout. Otherwise
/// the work is left running, so it must own all that it uses. Until it ends, no further work on the
/// same `subject` starts. No work at all starts while 256 threads are stuck.
bool run_unless_stuck(const std::string& subject, Task work);

/// The same, for work that gives a value.
template <typename Work>
auto unless_stuck(const std::string& subject, Work work) {
  using Value = std::optional<std::invoke_result_t<Work>>;
  const auto value = std::make_shared<Value>();
  const bool ended =
      run_unless_stuck(subject, [value, run = std::move(work)] { value->emplace(run()); });
  return ended ? std::move(*value) : Value();
}

}  // namespace rpcrdma::storage
