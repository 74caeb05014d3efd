add_library(rpcrdma_testing STATIC helpers.cpp)
rpcrdma_expose_headers(rpcrdma_testing)
# Each test brings the library itself: the shared one, or else the inner layers that it tests.
target_link_libraries(rpcrdma_testing PUBLIC rpcrdma_headers rpcrdma_support fmt::fmt)
