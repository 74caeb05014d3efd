# Optimised like the product, since a million seeds run through it.
add_library(rpcrdma_world STATIC
  card.cpp test_program.cpp fabric.cpp host.cpp protection_domain.cpp machine.cpp network.cpp profiles.cpp
  queue_pair.cpp testbed.cpp world.cpp)
rpcrdma_expose_headers(rpcrdma_world)
target_compile_options(rpcrdma_world PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
target_link_libraries(rpcrdma_world PUBLIC rpcrdma_rpc rpcrdma_testing)
