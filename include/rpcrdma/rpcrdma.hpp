#pragma once

// The whole C++ interface. Each of its headers may also be included alone.

#include "rpcrdma/client.hpp"
#include "rpcrdma/server.hpp"
#include "rpcrdma/xdr.hpp"
