#pragma once

#include <cstddef>

#include "admin/doctor/finding.hpp"
#include "admin/doctor/sync_client.hpp"
#include "nfs/v3/types.hpp"

namespace rpcrdma::diagnosis {

struct OpenExport {
  nfs::v3::FileHandle root;
  std::size_t max_read = 0;
  std::size_t max_write = 0;
};

/// Gets the handle of the URL's export and uses it, as a mount would. It changes no file.
Result<OpenExport, Finding> open_export(SyncClient& client);

}  // namespace rpcrdma::diagnosis
