# Finds out why a server cannot be used, and measures one that can.
rpcrdma_add_layer(diagnosis
  SOURCES examination.cpp export_access.cpp file_partners.cpp host_checks.cpp host_facts.cpp
          latencies.cpp partner.cpp reach.cpp session.cpp transfer_checks.cpp workload.cpp
  USES rpcrdma rpcrdma_nfs
  USES_PRIVATELY rpcrdma_probe rpcrdma_support PkgConfig::RDMA_CORE Threads::Threads)
