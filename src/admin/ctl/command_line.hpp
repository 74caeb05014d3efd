// src/admin/ctl holds the commands of rpcrdmactl: their arguments, their output and their exit
// codes. They run on the main thread and may block it. The commands in inspect/ query control
// sockets through admin/control; ping, doctor and bench call a server through admin/doctor and
// admin/bench.
#pragma once

#include "admin/ctl/command.hpp"

namespace rpcrdma::ctl {

/// Parses main()'s arguments and runs the command that they name.
ExitCode run_command_line(int argc, char** argv);

}  // namespace rpcrdma::ctl
