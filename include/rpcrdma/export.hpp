#pragma once

/* Marks what the shared libraries export. All else in them is hidden. C89 includes this too. */
#define RPCRDMA_EXPORT __attribute__((visibility("default")))

/* For a private type inside an exported class, which would be exported with it. */
#define RPCRDMA_HIDDEN __attribute__((visibility("hidden")))
