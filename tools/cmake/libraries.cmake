# The shared libraries, and what other projects need in order to find them.
#
# Install components: `library` is what programs need to run, and `development` to be built.

include(CMakePackageConfigHelpers)

set(RPCRDMA_CMAKE_DIR ${CMAKE_INSTALL_LIBDIR}/cmake/rpcrdma)

# rpcrdma_find_libraries_from(TARGET DIRECTORY): once installed in DIRECTORY, TARGET finds our libraries
# under any prefix, with no ldconfig. The system's own directories need no such help.
function(rpcrdma_find_libraries_from target directory)
  if(NOT CMAKE_INSTALL_RPATH AND NOT CMAKE_INSTALL_PREFIX MATCHES "^/(usr/?)?$")
    cmake_path(ABSOLUTE_PATH directory BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX})
    file(RELATIVE_PATH path ${directory} ${CMAKE_INSTALL_FULL_LIBDIR})
    set_target_properties(${target} PROPERTIES INSTALL_RPATH "$ORIGIN/${path}")
    # Where that suits the build tree too, spare it CMake's padding, which means "the current directory".
    if(path MATCHES "^(\\.\\./lib)?$" AND NOT CMAKE_SKIP_INSTALL_RPATH)
      set_target_properties(${target} PROPERTIES BUILD_WITH_INSTALL_RPATH ON)
    endif()
  endif()
endfunction()

# NAME.pc finds the rest from its own place, so it holds for `cmake --install --prefix` too.
function(rpcrdma_install_pkg_config name description requires)
  set(directory ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
  if(CMAKE_INSTALL_PREFIX MATCHES "^/(usr/?)?$")
    # Only when they are spelt plainly does pkg-config leave the system's directories out of its flags.
    set(libdir ${CMAKE_INSTALL_FULL_LIBDIR})
    set(includedir ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  else()
    file(RELATIVE_PATH headers ${directory} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
    set(libdir "\${pcfiledir}/..")
    set(includedir "\${pcfiledir}/${headers}")
  endif()
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/library.pc.in ${PROJECT_BINARY_DIR}/${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig
          COMPONENT development)
endfunction()

# rpcrdma_add_library(NAME SOVERSION number LAYERS layer... DESCRIPTION text [REQUIRES pkg-config-name])
# links lib/libNAME.so from the layers' own objects, so that nothing is compiled twice. Users know
# it as rpcrdma::NAME, less any "rpcrdma-".
function(rpcrdma_add_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "SOVERSION;DESCRIPTION;REQUIRES" "LAYERS")
  string(REPLACE rpcrdma- "" short_name ${name})
  add_library(${name} SHARED)
  add_library(rpcrdma::${short_name} ALIAS ${name})
  foreach(layer ${arg_LAYERS})
    target_sources(${name} PRIVATE $<TARGET_OBJECTS:rpcrdma_${layer}>)
    target_link_libraries(${name} PRIVATE rpcrdma_${layer})
  endforeach()
  target_include_directories(${name} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)

  set(symbols ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${name}.map)
  target_link_options(${name} PRIVATE LINKER:--version-script=${symbols})
  # The file's name begins as the soname does, so that it never replaces that of another soname.
  set(file_version ${arg_SOVERSION}.${PROJECT_VERSION_MINOR}.${PROJECT_VERSION_PATCH})
  set_target_properties(${name} PROPERTIES
    VERSION ${file_version} SOVERSION ${arg_SOVERSION} EXPORT_NAME ${short_name}
    LINKER_LANGUAGE CXX LINK_DEPENDS ${symbols} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  rpcrdma_find_libraries_from(${name} ${CMAKE_INSTALL_LIBDIR})

  install(TARGETS ${name} EXPORT ${name}-targets
          LIBRARY COMPONENT library NAMELINK_COMPONENT development
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT ${name}-targets NAMESPACE rpcrdma:: DESTINATION ${RPCRDMA_CMAKE_DIR}
          COMPONENT development)
  rpcrdma_install_pkg_config(${name} "${arg_DESCRIPTION}" "${arg_REQUIRES}")
endfunction()

# A project that asks for one release builds with every later one.
write_basic_package_version_file(${PROJECT_BINARY_DIR}/rpcrdma-config-version.cmake
                                 COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/rpcrdma-config.cmake
              ${PROJECT_BINARY_DIR}/rpcrdma-config-version.cmake
        DESTINATION ${RPCRDMA_CMAKE_DIR} COMPONENT development)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/rpcrdma TYPE INCLUDE COMPONENT development)
