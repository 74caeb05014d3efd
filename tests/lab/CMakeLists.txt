# Each NAME_test.sh is the test lab.NAME, which boots the two guests once for its scenarios.
file(GLOB scripts CONFIGURE_DEPENDS *_test.sh)
list(FILTER scripts EXCLUDE REGEX "/quickstart_test.sh$")
foreach(script ${scripts})
  string(REGEX REPLACE ".*/(.*)_test.sh" "lab.\\1" name ${script})
  add_test(NAME ${name} COMMAND ${script} ${PROJECT_BINARY_DIR})
  set_tests_properties(${name} PROPERTIES LABELS lab RUN_SERIAL ON SKIP_RETURN_CODE 77 TIMEOUT 1800)
endforeach()

add_executable(pin_memory pin_memory.cpp)
set_target_properties(pin_memory PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_link_libraries(pin_memory PRIVATE PkgConfig::RDMA_CORE)

# It is preloaded into a program that has the libraries already.
add_library(refuse_reads MODULE refuse_reads.cpp)
set_target_properties(refuse_reads PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_include_directories(refuse_reads PRIVATE ${RDMA_CORE_INCLUDE_DIRS})

foreach(name demonstration_beside_another_server serves_a_directory_until_ctrl_c
             cleans_up_when_its_server_dies explains_wrong_arguments)
  add_test(NAME system.quickstart.${name}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/quickstart_test.sh ${PROJECT_BINARY_DIR} ${name})
  set_tests_properties(system.quickstart.${name} PROPERTIES LABELS system SKIP_RETURN_CODE 77
                                                            TIMEOUT 180)
endforeach()
