# One program tests the whole file layer: exports, fh, filecache, restart and vfs.
pkg_check_modules(LMDB REQUIRED IMPORTED_TARGET lmdb)
rpcrdma_add_test(storage SOURCES change_attribute_test.cpp extents_and_xattrs_test.cpp failing_calls.cpp
                 append_test.cpp change_locks_test.cpp failures_test.cpp files_test.cpp hazards_test.cpp
                 ../exports/crossmnt_test.cpp ../exports/exports_test.cpp ../exports/pseudo_fs_test.cpp
                 ../fh/handles_test.cpp ../filecache/file_cache_test.cpp
                 ../filecache/nowait_test.cpp ../filecache/shared_flush_test.cpp
                 ../restart/state_files_test.cpp ../restart/unusable_input_test.cpp
                 USES rpcrdma_storage PkgConfig::LMDB
                 CAN_FAIL chmod copy_file_range fdatasync fstat fstatfs fsync getdents64 getxattr listxattr
                          open_by_handle_at pread pwrite readlinkat removexattr rename renameat setxattr
                          statx write mdb_get mdb_put mdb_txn_begin)

# As an ordinary user the store takes other paths, which root's run never reaches.
add_test(NAME storage_as_ordinary_user
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/as_ordinary_user $<TARGET_FILE:storage_test>
                 --gtest_filter=*/Best-*Judges*:*FullDisk*:*Overlay*:*Device*:Crossmnt*:Hazards*:AtOnce*:Costs*:*ItsCallsFailing*)
set_tests_properties(storage_as_ordinary_user PROPERTIES LABELS unit TIMEOUT 120)
