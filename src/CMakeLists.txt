add_library(rpcrdma_headers INTERFACE)
target_include_directories(rpcrdma_headers INTERFACE ${PROJECT_SOURCE_DIR}/include)

rpcrdma_add_layer(support DIRECTORIES support USES rpcrdma_headers Threads::Threads)
add_subdirectory(lib)

if(RPCRDMA_PROGRAMS)
  find_package(CLI11 REQUIRED)
  pkg_check_modules(SYSTEMD REQUIRED IMPORTED_TARGET GLOBAL libsystemd)

  add_subdirectory(nfs)
  add_subdirectory(admin)
  add_subdirectory(server)
  add_subdirectory(client)
endif()
