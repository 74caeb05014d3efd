# libFuzzer comes with clang. In any other build the sources are still declared, for clang-tidy.
if(RPCRDMA_SANITIZE MATCHES fuzzer-no-link)
  set(fuzzing ON)
else()
  set(fuzzing OFF)
  set_property(DIRECTORY PROPERTY EXCLUDE_FROM_ALL ON)
endif()

add_compile_options(-g1 -Wall -Wextra -Wno-missing-field-initializers)
if(fuzzing)
  # Only the product's branches should steer the fuzzer, and only its arithmetic is on trial.
  add_compile_options(-fno-sanitize=fuzzer-no-link,undefined)
endif()

add_library(rpcrdma_fuzz STATIC rig/confinement.cpp rig/entry.cpp rig/fuzz.cpp)
rpcrdma_expose_headers(rpcrdma_fuzz)
target_link_libraries(rpcrdma_fuzz PUBLIC rpcrdma_support fmt::fmt)

# rpcrdma_add_fuzzer(NAME SOURCES file... [USES target...] [RUNS count]) builds NAME_fuzz, and the
# test fuzz.NAME, which runs the seeds and then mutations, RUNS in all. Keep that to two seconds.
function(rpcrdma_add_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "RUNS" "SOURCES;USES")
  if(NOT arg_RUNS)
    set(arg_RUNS 2000)
  endif()
  set(target ${name}_fuzz)
  if(fuzzing)
    add_executable(${target} ${arg_SOURCES})
    # With the library's own objects, a target may use its inner layers and needs no file beside it.
    foreach(layer base fabric transport rpc)
      target_sources(${target} PRIVATE $<TARGET_OBJECTS:rpcrdma_${layer}>)
    endforeach()
    target_link_options(${target} PRIVATE -fsanitize=fuzzer LINKER:--as-needed
                                          LINKER:--undefined=LLVMFuzzerInitialize)
    add_test(NAME fuzz.${name} COMMAND ${target} -seed=1 -runs=${arg_RUNS} -verbosity=0)
    # A confined process could not write its report to a file.
    set_tests_properties(fuzz.${name} PROPERTIES LABELS fuzz SKIP_RETURN_CODE 77 TIMEOUT 300
                         ENVIRONMENT "ASAN_OPTIONS=;UBSAN_OPTIONS=print_stacktrace=1")
  else()
    add_library(${target} OBJECT ${arg_SOURCES})
  endif()
  target_link_libraries(${target} PRIVATE rpcrdma_fuzz ${arg_USES} rpcrdma_rpc)
endfunction()

rpcrdma_add_fuzzer(record_marking SOURCES record_marking_fuzz.cpp RUNS 20000)
rpcrdma_add_fuzzer(rpc_message SOURCES rpc_message_fuzz.cpp USES rpcrdma_world RUNS 20000)
rpcrdma_add_fuzzer(iwarp SOURCES iwarp_fuzz.cpp USES rpcrdma_world)
rpcrdma_add_fuzzer(file_handle SOURCES file_handle_fuzz.cpp USES rpcrdma_storage RUNS 10000)
rpcrdma_add_fuzzer(exports SOURCES exports_fuzz.cpp USES rpcrdma_storage RUNS 1000)
rpcrdma_add_fuzzer(mount_options SOURCES mount_options_fuzz.cpp USES rpcrdma_mount)
rpcrdma_add_fuzzer(fuse_device SOURCES fuse_device_fuzz.cpp USES rpcrdma_mount RUNS 20000)
rpcrdma_add_fuzzer(rdma_header SOURCES rdma_header_fuzz.cpp USES rpcrdma_world)
rpcrdma_add_fuzzer(control SOURCES control_fuzz.cpp USES rpcrdma_control RUNS 1000)
rpcrdma_add_fuzzer(config SOURCES config_fuzz.cpp USES rpcrdma_daemon RUNS 5000)

add_library(rpcrdma_fuzz_client STATIC rig/client_programs.cpp rig/client_script.cpp)
target_link_libraries(rpcrdma_fuzz_client PUBLIC rpcrdma_fuzz rpcrdma_liar)
rpcrdma_add_fuzzer(v3_client SOURCES v3_client_fuzz.cpp USES rpcrdma_fuzz_client RUNS 200)
rpcrdma_add_fuzzer(v4_client SOURCES v4_client_fuzz.cpp USES rpcrdma_fuzz_client RUNS 140)

set(whole_server rig/served_tree.cpp rig/server_rig.cpp rig/step_mutator.cpp)
rpcrdma_add_fuzzer(v3_server SOURCES v3_server_fuzz.cpp ${whole_server}
                   USES rpcrdma_server rpcrdma_nfs RUNS 100)
rpcrdma_add_fuzzer(v4_server SOURCES v4_server_fuzz.cpp ${whole_server}
                   USES rpcrdma_server rpcrdma_nfs RUNS 100)
rpcrdma_add_fuzzer(state_files SOURCES state_files_fuzz.cpp USES rpcrdma_server rpcrdma_nfs)
