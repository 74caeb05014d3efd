#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "rpcrdma/result.hpp"

namespace rpcrdma::mount {

struct Invocation {
  std::vector<std::string> arguments;
  std::vector<int> descriptors;        ///< It inherits these, but for any that is negative.
  std::vector<std::string> variables;  ///< `NAME=VALUE`, beside our own environment.
  std::string file;                    ///< If empty, the first argument is looked for in PATH.
};

Result<pid_t> start_program(Invocation invocation);

/// Also waits for it, and returns whether it succeeded.
Result<bool> run_program(Invocation invocation);

/// Replaces this process's program. It returns only if it cannot.
void become_program(Invocation invocation);

}  // namespace rpcrdma::mount
