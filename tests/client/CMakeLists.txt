rpcrdma_add_test(client
  SOURCES dir/dentry_cache_test.cpp dir/fetch_ahead_test.cpp dir/namespace_test.cpp
          dir/stat_ahead_test.cpp fakes/fake_clock.cpp
          fakes/fake_server.cpp fakes/fake_server_optional.cpp
          fs/failures_test.cpp fs/features_test.cpp fs/integrity_test.cpp
          inode/acl_test.cpp inode/coherence_test.cpp io/write_behind_test.cpp locks/locks_test.cpp
          journal/journal_test.cpp journal/takeover_test.cpp
          rpc/in_place_test.cpp v3/protocol_test.cpp v4/operations_test.cpp v4/recovery_test.cpp v4/server.cpp
          v4/session_test.cpp
  USES rpcrdma_client_protocols rpcrdma_nfs rpcrdma_support)

add_subdirectory(fuse)
add_subdirectory(keeper)
add_subdirectory(liar)
add_subdirectory(options)
