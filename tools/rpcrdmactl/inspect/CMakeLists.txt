target_sources(rpcrdmactl PRIVATE exports.cpp status.cpp status_text.cpp)
