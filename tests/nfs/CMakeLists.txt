pkg_check_modules(TIRPC REQUIRED IMPORTED_TARGET libtirpc)
rpcrdma_add_test(nfs SOURCES codec_test.cpp lock_set_test.cpp posix_acl_test.cpp v4_codec_test.cpp
                 USES rpcrdma_nfs PkgConfig::TIRPC)
