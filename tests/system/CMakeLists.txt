pkg_check_modules(LIBNFS REQUIRED IMPORTED_TARGET libnfs)
add_executable(libnfs_copy_tree programs/libnfs_copy_tree.cpp)
set_target_properties(libnfs_copy_tree PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_compile_options(libnfs_copy_tree PRIVATE -O0 -g1 -Wall -Wextra)
target_link_libraries(libnfs_copy_tree PRIVATE PkgConfig::LIBNFS)

# These stand for a user's programs, so they are built without the sanitizers, which would slow them
# and add threads and signal handlers of their own.
foreach(program direct_io locker model_workload verified_workload waiter)
  add_executable(${program} programs/${program}.cpp)
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  target_compile_options(${program} PRIVATE -O1 -g1 -Wall -Wextra -fno-sanitize=all)
  target_link_options(${program} PRIVATE -fno-sanitize=all)
  target_link_libraries(${program} PRIVATE fmt::fmt)
endforeach()

# Each function test_NAME in SUBJECT_test.sh is the test system.SUBJECT.NAME. See harness.sh
# for those that end in .v3.
file(GLOB scripts CONFIGURE_DEPENDS */*_test.sh)
foreach(script ${scripts})
  string(REGEX REPLACE ".*/(.*)_test.sh" "\\1" subject ${script})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${script})
  file(READ ${script} text)
  string(REGEX MATCHALL "\ntest_[a-z0-9_]+" names "${text}")
  string(REGEX MATCHALL "# Also on version 3\\.\ntest_[a-z0-9_]+" twice "${text}")
  list(TRANSFORM twice APPEND .v3)
  list(APPEND names ${twice})
  list(TRANSFORM names REPLACE "^[^\n]*\ntest_" "")
  foreach(name ${names})
    add_test(NAME system.${subject}.${name} COMMAND ${script} ${PROJECT_BINARY_DIR} ${name})
    set_tests_properties(system.${subject}.${name} PROPERTIES LABELS system SKIP_RETURN_CODE 77
                                                              TIMEOUT 180)
  endforeach()
endforeach()

# It starts thousands of processes, and under AddressSanitizer takes two minutes beside other tests.
set_tests_properties(system.recovery.a_thousand_reconnects_leave_nothing_behind PROPERTIES TIMEOUT 600)

# A pass of the checker takes a minute, and several under a sanitizer. It has a watchdog of its own.
set_tests_properties(system.takeover.kills_and_upgrades_break_no_promise
                     system.takeover.kills_and_upgrades_break_no_promise.v3 PROPERTIES TIMEOUT 600)
foreach(name two_mounts_keep_every_promise server_faults_break_no_promise)
  set_tests_properties(system.checker.${name} system.checker.${name}.v3 PROPERTIES TIMEOUT 600)
endforeach()
