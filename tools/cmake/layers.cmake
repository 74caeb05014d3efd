# One target a layer, and a layer can include only what it links.
#
# No target has src/ on its include path. Each layer exports a folder in the build tree that holds
# one link, to its own source folder, so `#include "fabric/fabric.hpp"` fails to compile anywhere
# that does not use the fabric.

# rpcrdma_expose_headers(TARGET): this folder's headers, as "FOLDER/NAME.hpp", for TARGET's users.
function(rpcrdma_expose_headers target)
  get_filename_component(folder ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  set(root ${PROJECT_BINARY_DIR}/layers/${target})
  file(MAKE_DIRECTORY ${root})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${root}/${folder} SYMBOLIC)
  target_include_directories(${target} PUBLIC ${root})
endfunction()

# rpcrdma_add_layer(NAME SOURCES file... [USES target...] [USES_PRIVATELY target...])
# makes the static library rpcrdma_NAME from this folder.
function(rpcrdma_add_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES;USES_PRIVATELY")
  set(target rpcrdma_${name})
  add_library(${target} STATIC ${arg_SOURCES})
  rpcrdma_expose_headers(${target})
  set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  target_compile_options(${target} PRIVATE ${RPCRDMA_WARNINGS})
  target_link_libraries(${target} PUBLIC ${arg_USES} PRIVATE fmt::fmt ${arg_USES_PRIVATELY})
endfunction()

# rpcrdma_add_program(NAME SOURCES file... USES target... DESTINATION folder [COMPONENT name])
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
