#include "server/v4/ops/attributes.hpp"

#include <array>
#include <limits>
#include <string>

#include "server/exports/pseudo_fs.hpp"
#include "server/service/dispatch.hpp"
#include "support/quantities.hpp"

namespace rpcrdma::server::v4 {
namespace {

using Name = wire::Attribute;

constexpr wire::Bitmap kSince42{Name::clone_blksize, Name::change_attr_type, Name::mode_umask,
                                Name::xattr_support};
constexpr wire::Bitmap kSettable = kWriteOnlyAttributes | kSettableInExclusiveCreate;
constexpr wire::Bitmap kOfFileSystem{Name::files_avail,   Name::files_free,  Name::files_total,
                                     Name::maxlink,       Name::maxname,     Name::space_avail,
                                     Name::space_free,    Name::space_total, Name::xattr_support,
                                     Name::clone_blksize, Name::maxfilesize, Name::time_delta};

wire::Time time_on_wire(storage::Timestamp time) { return {time.seconds, time.nanoseconds}; }

void add_file(wire::Fattr& all, storage::HandleView bytes, const storage::FileStat& file) {
  all.type = static_cast<wire::FileType>(static_cast<unsigned>(file.type) + 1);
  all.change = file.change;
  all.size = file.size;
  all.fsid = {.major_number = file.file_system};
  all.rdattr_error = Status::ok;
  all.filehandle.emplace(bytes);
  all.fileid = all.mounted_on_fileid = file.ino;
  all.mode = file.mode;
  all.numlinks = file.nlink;
  all.owner = {std::to_string(file.uid)};
  all.owner_group = {std::to_string(file.gid)};
  all.rawdev = {file.device.major, file.device.minor};
  all.space_used = file.used;
  all.time_access = time_on_wire(file.atime);
  all.time_metadata = time_on_wire(file.ctime);
  all.time_modify = time_on_wire(file.mtime);
}

void add_file_system(wire::Fattr& all, const storage::FileSystemInfo& facts) {
  all.files_avail = all.files_free = facts.free_files;
  all.files_total = facts.total_files;
  all.maxlink = facts.max_links;
  all.maxname = facts.max_name_size;
  all.space_avail = facts.available_bytes;
  all.space_free = facts.free_bytes;
  all.space_total = facts.total_bytes;
  all.clone_blksize = facts.block_size;
  all.xattr_support = facts.has_xattrs;
  all.maxfilesize = facts.max_file_size;
  all.time_delta = time_on_wire(facts.time_delta);
}

void add_server(wire::Fattr& all, const wire::Bitmap& offered, std::chrono::seconds lease) {
  all.supported_attrs = offered;
  all.suppattr_exclcreat = offered & kSettableInExclusiveCreate;
  all.fh_expire_type = 0;
  all.lease_time = static_cast<std::uint32_t>(lease.count());
  all.aclsupport = 0;
  all.link_support = all.symlink_support = all.cansettime = all.case_preserving = true;
  all.chown_restricted = all.homogeneous = all.no_trunc = true;
  // A file inside two exports has a handle from each.
  all.named_attr = all.case_insensitive = all.unique_handles = false;
  all.maxread = all.maxwrite = kMaxTransfer;
  all.change_attr_type = wire::ChangeAttrType::time_metadata;
}

/// Every attribute that can be read, each at its largest.
wire::Fattr largest_attributes(const wire::Bitmap& offered) {
  wire::Fattr all;
  add_file(all, std::array<std::byte, storage::kMaxHandleSize>{}, {.uid = ~0U, .gid = ~0U});
  add_file_system(all, {});
  add_server(all, offered, {});
  return all;
}

/// Owners travel as numbers, as AUTH_SYS has them (RFC 8881 §5.9).
bool take_id(const std::optional<wire::Principal>& name, std::optional<std::uint32_t>& id) {
  const std::optional<std::uint64_t> number = name ? parse_count(name->text) : std::nullopt;
  const bool fits = number && *number <= std::numeric_limits<std::uint32_t>::max();
  id = fits ? std::optional(static_cast<std::uint32_t>(*number)) : std::nullopt;
  return id || !name;
}

storage::TimeChange time_wanted(const std::optional<wire::SetTime>& wanted) {
  using To = storage::TimeChange::To;
  if (wanted && wanted->time) {
    return {To::given, {wanted->time->seconds, wanted->time->nanoseconds}};
  }
  return {wanted ? To::now : To::keep};
}

std::optional<storage::FileType> type_at(const Compound& call, const CompoundFh& place) {
  const auto found = storage::PseudoFs(call.store, call.caller).attributes(place.bytes());
  return found ? std::optional(found->type) : std::nullopt;
}

}  // namespace

wire::Bitmap supported_attributes(std::uint32_t minor_version) {
  static const wire::Bitmap kAll = largest_attributes({}).present() | kWriteOnlyAttributes;
  return minor_version >= 2 ? kAll : kAll.without(kSince42);
}

wire::ChangeInfo change_info_of(const storage::Wcc& wcc) {
  return {true, wcc.before.change, wcc.after.change};
}

bool needs_file_system(const wire::Bitmap& wanted) { return !(wanted & kOfFileSystem).empty(); }

Result<wire::Fattr, Status> describe(const Compound& call, storage::HandleView bytes,
                                     const storage::FileStat& file, const wire::Bitmap& wanted) {
  const wire::Bitmap offered = supported_attributes(call.minor_version);
  wire::Fattr all;
  if (needs_file_system(wanted)) {
    const auto facts = storage::PseudoFs(call.store, call.caller).file_system_info(bytes);
    if (!facts) {
      return to_status(facts.error());
    }
    add_file_system(all, *facts);
  }
  add_file(all, bytes, file);
  add_server(all, offered, call.lease_time);
  all.keep_only(wanted & offered);
  return all;
}

std::size_t largest_description(const Compound& call, const wire::Bitmap& wanted) {
  wire::Fattr all = largest_attributes(supported_attributes(call.minor_version));
  all.keep_only(wanted);
  return nfs::encoded_size(all);
}

Result<AttributesToSet, Status> attributes_to_set(const wire::Fattr& attributes) {
  if (!attributes.unknown.empty()) {
    return Status::attrnotsupp;
  }
  AttributesToSet to_set{.changes = {.mode = attributes.mode,
                                     .size = attributes.size,
                                     .atime = time_wanted(attributes.time_access_set),
                                     .mtime = time_wanted(attributes.time_modify_set)},
                         .set = attributes.present()};
  if (!to_set.set.without(kSettable).empty() || (attributes.mode && attributes.mode_umask)) {
    return Status::inval;
  }
  if (!take_id(attributes.owner, to_set.changes.uid) ||
      !take_id(attributes.owner_group, to_set.changes.gid)) {
    return Status::badowner;
  }
  if (attributes.mode_umask) {
    to_set.changes.mode = attributes.mode_umask->mode;
    to_set.umask = attributes.mode_umask->umask;
  }
  return to_set;
}

Status check_name(std::string_view name) {
  if (name.empty()) {
    return Status::inval;
  }
  if (name.size() > storage::kMaxNameSize) {
    return Status::nametoolong;
  }
  const bool is_path = name.find_first_of(std::string_view("/\0", 2)) != std::string_view::npos;
  return is_path || name == "." || name == ".." ? Status::badname : Status::ok;
}

Status directory_failure(const Compound& call, const CompoundFh& directory, storage::Errno why) {
  const bool is_link =
      why.number == ENOTDIR && type_at(call, directory) == storage::FileType::symlink;
  return is_link ? Status::symlink : to_status(why);
}

Status file_failure(const Compound& call, const CompoundFh& file, storage::Errno why) {
  const auto found = why.number == EINVAL ? type_at(call, file) : std::nullopt;
  if (!found || found == storage::FileType::regular) {
    return to_status(why);
  }
  return found == storage::FileType::symlink ? Status::symlink : Status::wrong_type;
}

}  // namespace rpcrdma::server::v4
