#pragma once

#include "client/protocol/protocol.hpp"
#include "nfs/v3/nfsacl.hpp"
#include "nfs/v3/procedures.hpp"

/// Between the client's types and those of NFS version 3.
namespace rpcrdma::client::v3 {

namespace wire = nfs::v3;

wire::FileHandle to_wire(const FileHandle& handle);
wire::DirOpArgs to_wire(const FileHandle& directory, std::string_view name);
wire::Sattr to_wire(const AttributeChanges& changes);
wire::FileType type_to_wire(mode_t mode);

mode_t type_from_wire(wire::FileType type);
FileHandle from_wire(const wire::FileHandle& handle);
Attributes from_wire(const wire::Fattr& attributes);
MaybeAttributes from_wire(const std::optional<wire::Fattr>& attributes);
MaybeAttributes from_wire(const wire::WccData& change);
inline MaybeAttributes take_wcc(wire::WccResults& results) { return from_wire(results.wcc); }
DirectoryPage from_wire(wire::ReaddirResults&& results);
DirectoryPage from_wire(wire::ReaddirplusResults&& results);

/// A Linux server replaces both lists whichever it is sent, so they always travel together.
nfs::acl3::Secattr to_wire(const Acls& acls, const Attributes& file);
std::optional<Acls> from_wire(const nfs::acl3::Secattr& lists);

/// The ACCESS bits that mean something for this kind of file, and the rights that they amount to.
std::uint32_t access_to_ask(bool is_directory);
Rights rights_from_access(std::uint32_t access, bool is_directory);

}  // namespace rpcrdma::client::v3
