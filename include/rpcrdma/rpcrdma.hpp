#pragma once

// The whole C++ interface. Each of its headers may also be included alone.
//
// Everywhere:
// - A failure is a Result or an Error. A broken "must" or "once" is a bug, and may abort.
// - A callback must not throw. One that only reports an outcome or an event may be empty.
// - Using a client or server waits for its loop. So a callback must reach those of another loop
//   through EventLoop::post: two loops that wait for each other never go on.
// - After a move, an object may only be destroyed or assigned to.
// - Nothing that the library made may be used in the child of a fork().
//
// Source that compiles today compiles with later releases, if it allows for these:
// - A structure may gain members at its end, with defaults that keep the old behaviour. Initialise
//   it by name or by position, and do not take it apart with a structured binding.
// - An enumeration may gain values, a function may gain overloads or defaulted parameters, and a
//   limit may rise. The wording of a `message` may change.
// - Namespace `detail`, and whatever is private or protected, is the library's own. Logger is the
//   only class to derive from.
// A release that changes a layout has a new soname, and can be installed beside this one.

#include "rpcrdma/client.hpp"
#include "rpcrdma/server.hpp"
#include "rpcrdma/xdr.hpp"
