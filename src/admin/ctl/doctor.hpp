#pragma once

#include <memory>

#include "admin/ctl/command.hpp"

namespace rpcrdma::ctl {

std::unique_ptr<Command> doctor_command();

}  // namespace rpcrdma::ctl
