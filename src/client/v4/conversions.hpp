#pragma once

#include <optional>
#include <string_view>

#include "client/protocol/protocol.hpp"
#include "client/v4/compound.hpp"
#include "nfs/v4/properties.hpp"

/// Between the client's types and those of NFS version 4.
namespace rpcrdma::client::v4 {

/// The attributes that make an Attributes.
inline constexpr wire::Bitmap kStatAttributes = [] {
  using enum wire::Attribute;
  return wire::Bitmap{type,       change,      size,          fsid,        fileid,
                      mode,       numlinks,    owner,         owner_group, rawdev,
                      space_used, time_access, time_metadata, time_modify};
}();

/// The size of such a GETATTR's results, with room for owners that are long names.
inline constexpr std::size_t kStatResultsSize = 512;

/// Adds a GETATTR of the current file, whose results take_attributes() reads.
Compound& add_getattr(Compound& compound);
MaybeAttributes take_attributes(CompoundResult& answer);

/// The same, for the file that an operation with this ChangeInfo has just changed.
MaybeAttributes take_attributes(CompoundResult& answer, const wire::ChangeInfo& change);

/// The wcc data for an operation that has no change_info4, such as WRITE: put add_pre_op_getattr()
/// before the operation, and add_getattr() after it.
Compound& add_pre_op_getattr(Compound& compound);
std::optional<std::uint64_t> take_wcc_before(CompoundResult& answer);
MaybeAttributes take_attributes(CompoundResult& answer, std::optional<std::uint64_t> wcc_before);

/// Adds a GETFH, whose results take_handle() reads.
Compound& add_getfh(Compound& compound);
std::optional<FileHandle> take_handle(CompoundResult& answer);

/// None if an attribute is missing that every server must give.
MaybeAttributes from_wire(const wire::Fattr& attributes);
FileHandle from_wire(const wire::FileHandle& handle);
DirectoryEntry from_wire(wire::Entry&& entry);

wire::Fattr to_wire(const AttributeChanges& changes);

/// The attributes that a file starts with.
wire::Fattr to_wire(const NewFile& file);

/// Takes a decimal number, perhaps followed by `@domain`.
std::optional<std::uint32_t> id_from_wire(std::string_view principal);

}  // namespace rpcrdma::client::v4
