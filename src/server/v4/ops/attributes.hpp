#pragma once

#include <cstdint>
#include <string_view>

#include "nfs/v4/attributes.hpp"
#include "server/v4/compound.hpp"

// Between the store's words for a file and those of version 4.
namespace rpcrdma::server::v4 {

/// All but the two times, in which an exclusive create keeps its verifier.
inline constexpr wire::Bitmap kSettableInExclusiveCreate{
    wire::Attribute::size, wire::Attribute::mode, wire::Attribute::owner,
    wire::Attribute::owner_group, wire::Attribute::mode_umask};

/// Those that can be set and not read.
inline constexpr wire::Bitmap kWriteOnlyAttributes{wire::Attribute::time_access_set,
                                                   wire::Attribute::time_modify_set,
                                                   wire::Attribute::mode_umask};

wire::Bitmap supported_attributes(std::uint32_t minor_version);

wire::ChangeInfo change_of(const storage::Transition& transition);

/// Whether describe() must ask the file system, and so may block.
bool needs_file_system(const wire::Bitmap& wanted);

/// Those of the wanted attributes that we have.
Result<wire::Fattr, Status> describe(const Compound& call, storage::HandleView bytes,
                                     const storage::Attributes& file, const wire::Bitmap& wanted);

/// The most that describe() can give, as encoded.
std::size_t largest_description(const Compound& call, const wire::Bitmap& wanted);

/// What a client asks to have set.
struct Settings {
  storage::AttributeChanges changes;
  std::uint32_t umask = 0;
  wire::Bitmap set;  ///< For the reply.
};

Result<Settings, Status> settings_from(const wire::Fattr& attributes);

/// Version 4 has no names for a directory and its parent.
Status check_name(std::string_view name);

/// The status of a failure on what had to be a directory, or a regular file. Where it was neither,
/// version 4 tells what it was instead, and these look.
Status directory_failure(const Compound& call, const Place& directory, storage::Errno why);
Status file_failure(const Compound& call, const Place& file, storage::Errno why);

inline Place place_of(const storage::File& file) {
  return {.handle = wire::FileHandle(file.handle), .attributes = file.attributes};
}

}  // namespace rpcrdma::server::v4
