# One target a layer, and a layer can include only what it links.
#
# No target has src/ on its include path. Each layer exports a directory in the build tree that holds
# links to its own source directories, so `#include "lib/fabric/fabric.hpp"` fails to compile
# anywhere that does not use the fabric.

# rpcrdma_expose_headers(TARGET [PATH...]): for TARGET's users, the headers under each src/PATH, as
# "PATH/NAME.hpp". With no PATH, those of the current directory, under its last name.
function(rpcrdma_expose_headers target)
  set(root ${PROJECT_BINARY_DIR}/layers/${target})
  set(base ${PROJECT_SOURCE_DIR}/src)
  set(paths ${ARGN})
  if(NOT paths)
    cmake_path(GET CMAKE_CURRENT_SOURCE_DIR PARENT_PATH base)
    cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME paths)
  endif()
  foreach(path ${paths})
    cmake_path(GET path PARENT_PATH parent)
    file(MAKE_DIRECTORY ${root}/${parent})
    file(CREATE_LINK ${base}/${path} ${root}/${path} SYMBOLIC)
  endforeach()
  target_include_directories(${target} PUBLIC ${root})
endfunction()

# rpcrdma_add_layer(NAME DIRECTORIES directory... [USES target...] [USES_PRIVATELY target...])
# makes the static library rpcrdma_NAME from all that lies under those directories.
function(rpcrdma_add_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "DIRECTORIES;USES;USES_PRIVATELY")
  set(target rpcrdma_${name})
  add_library(${target} STATIC)
  foreach(directory ${arg_DIRECTORIES})
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${directory}/*.cpp)
    target_sources(${target} PRIVATE ${sources})
    file(RELATIVE_PATH path ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR}/${directory})
    rpcrdma_expose_headers(${target} ${path})
  endforeach()
  set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  target_compile_options(${target} PRIVATE ${RPCRDMA_WARNINGS})
  target_link_libraries(${target} PUBLIC ${arg_USES} PRIVATE fmt::fmt ${arg_USES_PRIVATELY})
endfunction()

# rpcrdma_add_program(NAME SOURCES file... USES target... DESTINATION directory [COMPONENT name])
# builds bin/NAME in the build tree, and installs it, by default in the component `runtime`.
function(rpcrdma_add_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "DESTINATION;COMPONENT" "SOURCES;USES")
  if(NOT arg_COMPONENT)
    set(arg_COMPONENT runtime)
  endif()
  add_executable(${name} ${arg_SOURCES})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  target_compile_options(${name} PRIVATE ${RPCRDMA_WARNINGS})
  target_compile_definitions(${name} PRIVATE RPCRDMA_VERSION="${PROJECT_VERSION}")
  target_link_libraries(${name} PRIVATE fmt::fmt ${arg_USES})
  rpcrdma_find_libraries_from(${name} ${arg_DESTINATION})
  install(TARGETS ${name} RUNTIME DESTINATION ${arg_DESTINATION} COMPONENT ${arg_COMPONENT})
endfunction()
