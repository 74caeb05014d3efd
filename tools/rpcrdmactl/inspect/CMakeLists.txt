target_sources(rpcrdmactl PRIVATE exports.cpp log_reader.cpp logs.cpp metrics.cpp rates.cpp
                                  report.cpp status.cpp status_text.cpp survey.cpp times.cpp)
