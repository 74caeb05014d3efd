pkg_check_modules(TIRPC REQUIRED IMPORTED_TARGET libtirpc)
rpcrdma_add_test(base
  SOURCES event_loop_test.cpp executor_test.cpp polling_test.cpp processors_test.cpp recycler_test.cpp text_test.cpp
          xdr_test.cpp
  USES rpcrdma_base PkgConfig::TIRPC)

# The build fails unless each public header compiles alone, with nothing but include/ in reach.
file(GLOB headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/include
     ${PROJECT_SOURCE_DIR}/include/rpcrdma/*.hpp)
add_library(public_headers_alone OBJECT)
foreach(header ${headers})
  file(CONFIGURE OUTPUT ${header}.cpp CONTENT "#include \"${header}\"\n")
  target_sources(public_headers_alone PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${header}.cpp)
endforeach()
target_compile_options(public_headers_alone PRIVATE -O0 -g0 ${RPCRDMA_WARNINGS} -Werror)
target_link_libraries(public_headers_alone PRIVATE rpcrdma_headers)
set_target_properties(public_headers_alone PROPERTIES EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD OFF)
