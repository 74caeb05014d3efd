#pragma once

#include <cstddef>
#include <cstdint>

#include "server/config/settings.hpp"

namespace rpcrdma::rpcrdmad {

struct Machine {
  static Machine here();

  std::size_t processors = 1;          ///< That this process may use.
  std::size_t memory = 0;              ///< In bytes.
  std::size_t descriptors = SIZE_MAX;  ///< That this process may open.
};

/// The server's options, with the settings that were left open chosen to suit the machine.
ServerOptions sized_for_machine(const Settings& settings, const Machine& machine);

}  // namespace rpcrdma::rpcrdmad
