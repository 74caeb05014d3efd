#pragma once

#include <memory>

#include "admin/ctl/command.hpp"

namespace rpcrdma::ctl {

std::unique_ptr<Command> ping_command();

}  // namespace rpcrdma::ctl
