# Small helpers that the library and the programs share. None is part of the public API.
rpcrdma_add_layer(support SOURCES printable.cpp wording.cpp USES rpcrdma_headers)
