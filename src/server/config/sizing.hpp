#pragma once

#include <cstddef>

#include "server/config/settings.hpp"

namespace rpcrdma::rpcrdmad {

struct Machine {
  static Machine here();

  std::size_t processors = 1;  ///< That this process may use.
  std::size_t memory = 0;      ///< In bytes.
};

/// The server's options, with the settings that were left open chosen to suit the machine.
ServerOptions sized_for_machine(const Settings& settings, const Machine& machine);

}  // namespace rpcrdma::rpcrdmad
