add_library(rpcrdma_testing STATIC helpers.cpp)
rpcrdma_expose_headers(rpcrdma_testing)
target_link_libraries(rpcrdma_testing PUBLIC rpcrdma_headers rpcrdma_support fmt::fmt
                      PRIVATE $<LINK_ONLY:rpcrdma_base>)
