rpcrdma_add_layer(base
  SOURCES address.cpp buffer.cpp event_loop.cpp message.cpp names.cpp registered.cpp resolver.cpp
          seat.cpp timer.cpp url.cpp xdr.cpp
  USES rpcrdma_headers rpcrdma_support Threads::Threads)

# Or no exported function could be inlined in another, and XDR would pay two calls for each word.
target_compile_options(rpcrdma_base PRIVATE -fno-semantic-interposition)
