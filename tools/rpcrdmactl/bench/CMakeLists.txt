target_sources(rpcrdmactl PRIVATE bench.cpp bench_report.cpp)
