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

constexpr wire::Bitmap kSince42{Name::clone_block_size, Name::change_kind, Name::mode_umask,
                                Name::xattr_support};
constexpr wire::Bitmap kSettable = kWriteOnlyAttributes | kSettableInExclusiveCreate;
constexpr wire::Bitmap kOfFileSystem{
    Name::files_available, Name::files_free,       Name::files_total,   Name::max_links,
    Name::max_name,        Name::space_available,  Name::space_free,    Name::space_total,
    Name::xattr_support,   Name::clone_block_size, Name::max_file_size, Name::time_granularity};

wire::Time time_on_wire(storage::Timestamp time) { return {time.seconds, time.nanoseconds}; }

void add_file(wire::Attributes& all, storage::HandleView bytes, const storage::Attributes& file) {
  all.type = static_cast<wire::FileType>(static_cast<unsigned>(file.type) + 1);
  all.change = file.change;
  all.size = file.size;
  all.fsid = {.major_number = file.file_system};
  all.listing_error = Status::ok;
  all.handle.emplace(bytes);
  all.file_id = all.mounted_on_file_id = file.inode;
  all.mode = file.mode;
  all.links = file.links;
  all.owner = {std::to_string(file.uid)};
  all.group = {std::to_string(file.gid)};
  all.device = {file.device.major, file.device.minor};
  all.space_used = file.used;
  all.accessed = time_on_wire(file.accessed);
  all.changed = time_on_wire(file.changed);
  all.modified = time_on_wire(file.modified);
}

void add_file_system(wire::Attributes& all, const storage::FileSystemFacts& facts) {
  all.files_available = all.files_free = facts.free_files;
  all.files_total = facts.total_files;
  all.max_links = facts.max_links;
  all.max_name = facts.max_name_size;
  all.space_available = facts.available_bytes;
  all.space_free = facts.free_bytes;
  all.space_total = facts.total_bytes;
  all.clone_block_size = facts.block_size;
  all.xattr_support = facts.has_xattrs;
  all.max_file_size = facts.max_file_size;
  all.time_granularity = time_on_wire(facts.time_delta);
}

void add_server(wire::Attributes& all, const wire::Bitmap& offered, std::chrono::seconds lease) {
  all.supported = offered;
  all.supported_in_exclusive_create = offered & kSettableInExclusiveCreate;
  all.handle_expiry = 0;
  all.lease_seconds = static_cast<std::uint32_t>(lease.count());
  all.acl_support = 0;
  all.link_support = all.symlink_support = all.can_set_time = all.case_preserving = true;
  all.chown_restricted = all.homogeneous = all.no_truncation = true;
  // A file inside two exports has a handle from each.
  all.named_attributes = all.case_insensitive = all.unique_handles = false;
  all.max_read = all.max_write = kMaxTransfer;
  all.change_kind = wire::ChangeKind::ctime;
}

/// Every attribute that can be read, each at its largest.
wire::Attributes largest_attributes(const wire::Bitmap& offered) {
  wire::Attributes all;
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

storage::TimeChange time_wanted(const std::optional<wire::NewTime>& wanted) {
  using To = storage::TimeChange::To;
  if (wanted && wanted->time) {
    return {To::given, {wanted->time->seconds, wanted->time->nanoseconds}};
  }
  return {wanted ? To::now : To::keep};
}

std::optional<storage::FileType> type_at(const Compound& call, const Place& place) {
  const auto found = storage::NameSpace(call.store, call.caller).attributes(place.bytes());
  return found ? std::optional(found->type) : std::nullopt;
}

}  // namespace

wire::Bitmap supported_attributes(std::uint32_t minor_version) {
  static const wire::Bitmap kAll = largest_attributes({}).present() | kWriteOnlyAttributes;
  return minor_version >= 2 ? kAll : kAll.without(kSince42);
}

wire::ChangeInfo change_of(const storage::Transition& transition) {
  return {true, transition.before.change, transition.after.change};
}

bool needs_file_system(const wire::Bitmap& wanted) { return !(wanted & kOfFileSystem).empty(); }

Result<wire::Attributes, Status> describe(const Compound& call, storage::HandleView bytes,
                                          const storage::Attributes& file,
                                          const wire::Bitmap& wanted) {
  const wire::Bitmap offered = supported_attributes(call.minor_version);
  wire::Attributes all;
  if (needs_file_system(wanted)) {
    const auto facts = storage::NameSpace(call.store, call.caller).file_system(bytes);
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
  wire::Attributes all = largest_attributes(supported_attributes(call.minor_version));
  all.keep_only(wanted);
  return nfs::encoded_size(all);
}

Result<Settings, Status> settings_from(const wire::Attributes& attributes) {
  if (!attributes.unknown.empty()) {
    return Status::attrnotsupp;
  }
  Settings settings{.changes = {.mode = attributes.mode,
                                .size = attributes.size,
                                .accessed = time_wanted(attributes.set_accessed),
                                .modified = time_wanted(attributes.set_modified)},
                    .set = attributes.present()};
  if (!settings.set.without(kSettable).empty() || (attributes.mode && attributes.mode_umask)) {
    return Status::inval;
  }
  if (!take_id(attributes.owner, settings.changes.uid) ||
      !take_id(attributes.group, settings.changes.gid)) {
    return Status::badowner;
  }
  if (attributes.mode_umask) {
    settings.changes.mode = attributes.mode_umask->mode;
    settings.umask = attributes.mode_umask->umask;
  }
  return settings;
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

Status directory_failure(const Compound& call, const Place& directory, storage::Errno why) {
  const bool is_link =
      why.number == ENOTDIR && type_at(call, directory) == storage::FileType::symlink;
  return is_link ? Status::symlink : to_status(why);
}

Status file_failure(const Compound& call, const Place& file, storage::Errno why) {
  const auto found = why.number == EINVAL ? type_at(call, file) : std::nullopt;
  if (!found || found == storage::FileType::regular) {
    return to_status(why);
  }
  return found == storage::FileType::symlink ? Status::symlink : Status::wrong_type;
}

}  // namespace rpcrdma::server::v4
