#pragma once

#include <string>
#include <vector>

namespace rpcrdma::rpcrdmad {

/// The mount points in /etc/fstab that have nothing mounted. It touches none of them.
std::vector<std::string> absent_mounts();

}  // namespace rpcrdma::rpcrdmad
