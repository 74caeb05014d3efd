rpcrdma_add_layer(rpc
  SOURCES call_statistics.cpp connection_log.cpp connection_watch.cpp environment.cpp rpc_message.cpp
          introduction.cpp
          client/client.cpp client/client_core.cpp client/client_sending.cpp client/connection.cpp
          client/dialer.cpp client/fallback.cpp client/path.cpp client/path_set.cpp
          client/quarantine.cpp
          server/admission.cpp server/dispatcher.cpp server/listener_keeper.cpp server/reply_cache.cpp
          server/reply_journal.cpp server/reply_record.cpp server/request.cpp
          server/server.cpp server/server_connection.cpp server/server_core.cpp
  USES rpcrdma_transport
  USES_PRIVATELY PkgConfig::ISAL)
