# add_lab_test(NAME CABLES SCRIPT...): lab.NAME boots the two guests once for all of those scripts.
# The benchmarks among them run for a moment, so that none breaks unseen.
function(add_lab_test name cables)
  add_test(NAME lab.${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/together ${PROJECT_BINARY_DIR} ${ARGN})
  set(brief OUTAGES=1 ROUNDS=1 LENGTH=1 TRIAL_SECONDS=0.02 CONNECTIONS=2 FILES=12 WORKS=ordered)
  set_tests_properties(lab.${name} PROPERTIES LABELS lab RUN_SERIAL ON SKIP_RETURN_CODE 77 TIMEOUT 2400
                                              ENVIRONMENT "CABLES=${cables};${brief}")
  set(scheduled ${scheduled} ${ARGN} PARENT_SCOPE)
endfunction()

# The fabric's tests need guests that have not yet loaded siw, and the storage tests cut the power.
add_lab_test(library 1 lab/fabric_test.sh lab/cards_test.sh lab/library_test.sh lab/memreg_test.sh
             bench/memreg_rxe.sh bench/comparison/lab.sh lab/doctor_test.sh)
add_lab_test(nfs 1 lab/interop_test.sh lab/checker_test.sh lab/locks_test.sh lab/recovery_test.sh
             lab/takeover_test.sh lab/delegations_test.sh
             bench/small_files_lab.sh:linux_server bench/recovery_lab.sh:ours bench/loss_lab.sh:no_loss
             lab/storage_test.sh)
add_lab_test(paths 2 lab/paths_test.sh bench/paths_lab.sh:fallback_on_v4)
# These make systemd process 1, and end with a shutdown and with a purged package.
add_lab_test(fstab 1 lab/fstab_test.sh)
add_lab_test(service 1 lab/service_test.sh)

file(GLOB unscheduled CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/tests *_test.sh)
list(REMOVE_ITEM unscheduled ${scheduled})
if(unscheduled)
  message(FATAL_ERROR "Add ${unscheduled} to one of the tests above")
endif()

add_executable(pin_memory pin_memory.cpp)
set_target_properties(pin_memory PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_link_libraries(pin_memory PRIVATE PkgConfig::RDMA_CORE)

# It is preloaded into a program that has the libraries already.
add_library(refuse_reads MODULE refuse_reads.cpp)
set_target_properties(refuse_reads PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_include_directories(refuse_reads PRIVATE ${RDMA_CORE_INCLUDE_DIRS})
