#pragma once

#include <cstdint>
#include <string_view>

#include "nfs/v4/attributes.hpp"
#include "server/v4/compound.hpp"

// Conversions between the file store's attributes and those of NFSv4.
namespace rpcrdma::server::v4 {

/// All but the two times, in which an exclusive create keeps its verifier.
inline constexpr wire::Bitmap kSettableInExclusiveCreate{
    wire::Attribute::size, wire::Attribute::mode, wire::Attribute::owner,
    wire::Attribute::owner_group, wire::Attribute::mode_umask};

/// The attributes that can be set but not read.
inline constexpr wire::Bitmap kWriteOnlyAttributes{wire::Attribute::time_access_set,
                                                   wire::Attribute::time_modify_set,
                                                   wire::Attribute::mode_umask};

wire::Bitmap supported_attributes(std::uint32_t minor_version);

wire::ChangeInfo change_info_of(const storage::Wcc& wcc);

/// Whether describe() must ask the file system, and so may block.
bool needs_file_system(const wire::Bitmap& wanted);

/// The wanted attributes that this server supports.
Result<wire::Fattr, Status> describe(const Compound& call, storage::HandleView bytes,
                                     const storage::FileStat& file, const wire::Bitmap& wanted);

/// The most that describe() can give, as encoded.
std::size_t largest_description(const Compound& call, const wire::Bitmap& wanted);

/// What a client asks to have set.
struct AttributesToSet {
  storage::AttributeChanges changes;
  std::uint32_t umask = 0;
  wire::Bitmap set;  ///< For the reply.
};

Result<AttributesToSet, Status> attributes_to_set(const wire::Fattr& attributes);

/// Checks one path component. NFSv4 does not allow `.` and `..`.
Status check_name(std::string_view name);

/// The status for a failure on a file that had to be a directory, or a regular file. NFSv4 has
/// separate statuses for the wrong types, so these may look the type up.
Status directory_failure(const Compound& call, const CompoundFh& directory, storage::Errno why);
Status file_failure(const Compound& call, const CompoundFh& file, storage::Errno why);

inline CompoundFh fh_of(const storage::File& file) {
  return {.handle = wire::FileHandle(file.handle), .attributes = file.attributes};
}

}  // namespace rpcrdma::server::v4
