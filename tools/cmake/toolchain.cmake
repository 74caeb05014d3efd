# Language, warnings, sanitizers and build speed.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# A project that includes this one makes these choices itself.
if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "The kind of build" FORCE)
  endif()
  find_program(CCACHE_PROGRAM ccache)
  if(CCACHE_PROGRAM AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
    set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE_PROGRAM})
  endif()
endif()

# With each target as one unit, the standard headers are parsed once a layer and not once a file.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

# The build tree works wherever it is mounted, as in the lab's guests.
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

if(RPCRDMA_SANITIZE)
  add_compile_options(-fsanitize=${RPCRDMA_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${RPCRDMA_SANITIZE})
  # That check needs a free descriptor, and reports sound objects in the tests that leave none.
  add_compile_options(-fno-sanitize=vptr)
endif()

# libtirpc and rpcgen call every XDR routine through one pointer type, which clang's UBSan reports.
if(RPCRDMA_SANITIZE AND CMAKE_CXX_COMPILER_ID MATCHES Clang)
  set(RPCRDMA_ALLOW_XDR_CALLS -fno-sanitize=function)
endif()

# Designated initializers leave members at their defaults on purpose, hence the last flag.
set(RPCRDMA_WARNINGS
    -Wall -Wextra -Wpedantic -Wconversion -Wsign-conversion -Wshadow -Wold-style-cast
    -Wnon-virtual-dtor -Woverloaded-virtual -Wimplicit-fallthrough -Wformat=2
    -Wno-missing-field-initializers)
if(RPCRDMA_WERROR)
  list(APPEND RPCRDMA_WARNINGS -Werror)
endif()

# In a unity build GCC takes every source file for a header, and warns of its private types.
if(CMAKE_UNITY_BUILD AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-subobject-linkage>)
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
