include(add_test.cmake)

# Benchmarks run on the stand-in, so it is optimised in every kind of build.
function(standin_target target)
  target_compile_options(${target} PRIVATE -O2 ${RPCRDMA_WARNINGS})
  set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endfunction()

# A C++ test links this for standin::Control. Of src, it uses only two headers of support.
add_library(standin_fabric STATIC fabric/control.cpp fabric/fabric.cpp fabric/manager.cpp)
standin_target(standin_fabric)
rpcrdma_expose_headers(standin_fabric)
rpcrdma_expose_headers(standin_fabric support)
target_include_directories(standin_fabric SYSTEM PUBLIC ${RDMA_CORE_INCLUDE_DIRS})
target_link_libraries(standin_fabric PUBLIC Threads::Threads)

add_library(standin MODULE
  device/cm_connection.cpp device/cm_id.cpp device/completion_queue.cpp device/context.cpp
  device/memory.cpp device/process.cpp device/queue_pair.cpp device/receive_queue.cpp
  device/send_queue.cpp device/visit.cpp)
standin_target(standin)
set_target_properties(standin PROPERTIES PREFIX "")
target_link_libraries(standin PRIVATE standin_fabric)

add_executable(standin_ctl ctl_main.cpp)
standin_target(standin_ctl)
target_link_libraries(standin_ctl PRIVATE standin_fabric)

add_executable(raw_verbs raw_verbs.cpp)
standin_target(raw_verbs)
target_link_libraries(raw_verbs PRIVATE standin_fabric PkgConfig::RDMA_CORE)

add_executable(standin_test standin_test.cpp)
target_compile_options(standin_test PRIVATE -O0 -g1 -Wall -Wextra -Wno-missing-field-initializers)
target_link_libraries(standin_test PRIVATE standin_fabric PkgConfig::RDMA_CORE GTest::gtest_main)

rpcrdma_add_standin_test(strictness fast standin_test)
rpcrdma_add_standin_test(raw_verbs fast raw_verbs 192.0.2.1 0.01)
