pkg_check_modules(ISAL REQUIRED IMPORTED_TARGET GLOBAL libisal)
pkg_check_modules(RDMA_CORE REQUIRED IMPORTED_TARGET GLOBAL librdmacm libibverbs)

rpcrdma_add_layer(fabric
  SOURCES faults.cpp socket/closer.cpp socket/network.cpp socket/path_monitor.cpp
          socket/socket_stream.cpp soft/frames.cpp soft/memory.cpp soft/receiver.cpp soft/sender.cpp
          soft/setup.cpp soft/soft_endpoint.cpp soft/soft_fabric.cpp verbs/address_check.cpp
          verbs/device.cpp verbs/diagnosis.cpp verbs/dispatcher.cpp verbs/queue_pair.cpp
          verbs/source_port.cpp verbs/verbs_endpoint.cpp verbs/verbs_fabric.cpp
  USES rpcrdma_base
  USES_PRIVATELY PkgConfig::ISAL PkgConfig::RDMA_CORE)

# It needs the kernel's tcp.h, which cannot share a unit with the C library's.
set_source_files_properties(socket/path_monitor.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
