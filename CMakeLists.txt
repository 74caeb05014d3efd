cmake_minimum_required(VERSION 3.22)
project(rpcrdma VERSION 0.1.0 DESCRIPTION "NFS over RDMA in user space" LANGUAGES CXX)

option(BUILD_TESTING "Build the tests" ON)
option(RPCRDMA_WERROR "Treat warnings in the product's source as errors" OFF)
set(RPCRDMA_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

include(GNUInstallDirs)
include(tools/cmake/toolchain.cmake)
include(tools/cmake/layers.cmake)

add_subdirectory(src)
add_subdirectory(tools)

if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()
