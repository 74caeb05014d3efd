target_sources(rpcrdmactl PRIVATE doctor.cpp)
