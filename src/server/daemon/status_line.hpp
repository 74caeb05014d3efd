#pragma once

#include <string>
#include <vector>

#include "rpcrdma/status.hpp"
#include "server/exports/export_reports.hpp"

namespace rpcrdma::rpcrdmad {

/// "Serving 2 exports on rdma, tcp; 5 connections", then whatever waits.
std::string status_line(const ServerStatus& server,
                        const std::vector<storage::ExportStatus>& exports);

}  // namespace rpcrdma::rpcrdmad
