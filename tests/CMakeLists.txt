find_package(GTest REQUIRED)
include(GoogleTest)

# rpcrdma_add_test(NAME SOURCES file... USES target... [GROUP label] [TIMEOUT seconds]
#                  [CAN_FAIL function...])
# builds NAME_test, and gives CTest each of its cases under the label GROUP (by default, unit).
# The functions of CAN_FAIL go through RPCRDMA_CAN_FAIL, in testing/failing_call.hpp.
function(rpcrdma_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "GROUP;TIMEOUT" "SOURCES;USES;CAN_FAIL")
  if(NOT arg_GROUP)
    set(arg_GROUP unit)
  endif()
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT 120)
  endif()
  add_executable(${name}_test ${arg_SOURCES})
  # Optimising test bodies, or checking their arithmetic, would double the build time and prove nothing.
  target_compile_options(${name}_test PRIVATE -O0 -g1 -fno-sanitize=undefined -Wall -Wextra
                                              -Wno-missing-field-initializers)
  target_link_libraries(${name}_test PRIVATE rpcrdma_testing GTest::gtest_main ${arg_USES})
  list(TRANSFORM arg_CAN_FAIL PREPEND LINKER:--wrap=)
  target_link_options(${name}_test PRIVATE ${arg_CAN_FAIL})
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
                       PROPERTIES LABELS ${arg_GROUP} TIMEOUT ${arg_TIMEOUT})
endfunction()

add_subdirectory(testing)
file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
list(FILTER lists EXCLUDE REGEX "/testing/CMakeLists.txt$")
if(RPCRDMA_SANITIZE)
  list(FILTER lists EXCLUDE REGEX "/bench/CMakeLists.txt$")
endif()
foreach(list ${lists})
  get_filename_component(directory ${list} DIRECTORY)
  add_subdirectory(${directory})
endforeach()
