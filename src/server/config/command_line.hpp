#pragma once

#include "rpcrdma/result.hpp"
#include "server/config/settings.hpp"

namespace rpcrdma::rpcrdmad {

Result<CommandLine> parse_command_line(int argc, const char* const* argv);

}  // namespace rpcrdma::rpcrdmad
