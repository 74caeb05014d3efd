#pragma once

// This directory owns the procedures of NFSv3 and MOUNT (RFC 1813), NFSACL, and the stub that
// refuses NLM locks. The `proc_` handlers keep no state. They run on workers, except for the nowait
// ones, which run on the event loop. They may call the FileStore, and are registered through
// service/dispatch.hpp.

#include "nfs/v3/procedures.hpp"
#include "server/vfs/files.hpp"

// Between the file store's types and those of NFS version 3.
namespace rpcrdma::server {

namespace v3 = nfs::v3;

v3::Fattr to_wire(const storage::FileStat& attributes);
v3::WccData to_wire(const storage::Wcc& wcc);
v3::FileHandle to_wire(const storage::Handle& handle);

storage::Timestamp from_wire(v3::Time time);
storage::FileType from_wire(v3::FileType type);
storage::AttributeChanges from_wire(const v3::Sattr& attributes);

// These hold for version 4 too.
std::uint32_t rights_of(const storage::Permissions& may);
storage::Durability durability_of(v3::StableHow stability);

}  // namespace rpcrdma::server
