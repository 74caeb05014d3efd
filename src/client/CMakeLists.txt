# The NFS client: caches and write-behind above, one Protocol for each NFS version below.
rpcrdma_add_layer(client
  SOURCES acl.cpp append_order.cpp attaching.cpp attachment.cpp attribute_cache.cpp busy_log.cpp
          call_failures.cpp channel.cpp connect.cpp data_validity.cpp export_monitor.cpp
          extent_map.cpp file_locks.cpp file_locks_closing.cpp file_system.cpp file_system_acls.cpp
          file_system_data.cpp file_system_extents.cpp file_system_lookup.cpp file_system_names.cpp
          file_system_opens.cpp file_system_xattrs.cpp in_doubt.cpp known_acls.cpp listing.cpp
          lock_set.cpp name_cache.cpp negotiation.cpp network.cpp node.cpp protocol.cpp
          transfer_size.cpp v3_conversions.cpp v3_mount.cpp v3_paths.cpp v3_protocol.cpp waiting.cpp
          write_behind.cpp v4/callbacks.cpp v4/compound.cpp v4/conversions.cpp v4/lease.cpp
          v4/lease_paths.cpp v4/locks.cpp v4/mount.cpp v4/opens.cpp v4/protocol.cpp
          v4/protocol_contents.cpp v4/protocol_names.cpp v4/protocol_opens.cpp
          v4/protocol_properties.cpp v4/session.cpp v4/slots.cpp v4/state.cpp
  USES rpcrdma
  USES_PRIVATELY rpcrdma_nfs rpcrdma_support)

# In a coroutine's loop, GCC 12.2 can build a vector before it has computed the elements, which
# silently gave ReadAhead::read a wrong offset. Whatever uses this layer may have coroutines too.
target_compile_options(rpcrdma_client PUBLIC $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fno-tree-slp-vectorize>)
