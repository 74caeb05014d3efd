#pragma once

// The faults that every provider reports in the same words.

#include <string_view>

#include "lib/base/fault.hpp"
#include "rpcrdma/address.hpp"
#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::fabric {

Fault closed_by_peer();
Fault silent_for(Duration silence);

/// The endpoint's owner called a method out of order, or with a bad argument.
Fault misuse(const char* detail);

/// This machine refused `action`, such as "open a socket".
Fault local_fault(int number, std::string_view action);

/// What an errno value from connecting, sending or receiving says about the path.
Fault path_fault(int number);

/// What an errno value from binding or listening says. `likely_holders` names what may hold a port
/// that is in use.
Fault listen_fault(int number, const Address& local, std::string_view likely_holders);

}  // namespace rpcrdma::fabric
