cmake_minimum_required(VERSION 3.22)
project(rpcrdma VERSION 0.1.0 DESCRIPTION "NFS over RDMA in user space" LANGUAGES CXX)

# Inside another project, only the libraries are built: they need neither FUSE nor systemd.
option(RPCRDMA_PROGRAMS "Build the NFS programs as well as the libraries" ${PROJECT_IS_TOP_LEVEL})
option(RPCRDMA_TIRPC "Build librpcrdma-tirpc, which needs libtirpc" ${PROJECT_IS_TOP_LEVEL})
if(PROJECT_IS_TOP_LEVEL)
  option(BUILD_TESTING "Build the tests" ON)
endif()
option(RPCRDMA_WERROR "Treat warnings in the product's source as errors" OFF)
set(RPCRDMA_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

include(GNUInstallDirs)
include(tools/cmake/toolchain.cmake)
include(tools/cmake/layers.cmake)
include(tools/cmake/libraries.cmake)

add_subdirectory(src)

if(RPCRDMA_PROGRAMS)
  add_subdirectory(tools)
endif()

if(PROJECT_IS_TOP_LEVEL AND BUILD_TESTING AND RPCRDMA_PROGRAMS AND RPCRDMA_TIRPC)
  enable_testing()
  add_subdirectory(tests)
endif()
