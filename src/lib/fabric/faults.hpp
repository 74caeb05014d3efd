#pragma once

// The faults that every provider reports in the same words.

#include <string_view>

#include "lib/base/fault.hpp"
#include "rpcrdma/address.hpp"
#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::fabric {

Fault closed_by_peer();
Fault silent_for(Duration silence);

/// This machine refused `action`, such as "open a socket".
Fault local_fault(int number, std::string_view action);

/// What an errno value from connecting, sending or receiving says about the path.
Fault path_fault(int number);

/// What an errno value from binding or listening says. `suspects` may be holding a taken port.
Fault listen_fault(int number, const Address& local, std::string_view suspects);

}  // namespace rpcrdma::fabric
