# find_package(rpcrdma) gives rpcrdma::rpcrdma, and with COMPONENTS tirpc also rpcrdma::tirpc.

include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/rpcrdma-targets.cmake)

foreach(rpcrdma_component ${rpcrdma_FIND_COMPONENTS})
  set(rpcrdma_${rpcrdma_component}_FOUND FALSE)
  if(rpcrdma_component STREQUAL "tirpc")
    find_dependency(PkgConfig)
    pkg_check_modules(RPCRDMA_LIBTIRPC QUIET IMPORTED_TARGET libtirpc)
    if(RPCRDMA_LIBTIRPC_FOUND AND EXISTS ${CMAKE_CURRENT_LIST_DIR}/rpcrdma-tirpc-targets.cmake)
      include(${CMAKE_CURRENT_LIST_DIR}/rpcrdma-tirpc-targets.cmake)
      set(rpcrdma_tirpc_FOUND TRUE)
    endif()
  endif()
  if(rpcrdma_FIND_REQUIRED_${rpcrdma_component} AND NOT rpcrdma_${rpcrdma_component}_FOUND)
    set(rpcrdma_FOUND FALSE)
    set(rpcrdma_NOT_FOUND_MESSAGE
        "'${rpcrdma_component}' is missing. The only component is 'tirpc', which needs libtirpc's development package.")
  endif()
endforeach()
