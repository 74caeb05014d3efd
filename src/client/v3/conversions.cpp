#include "client/v3/conversions.hpp"

#include <sys/sysmacros.h>

#include <algorithm>
#include <array>
#include <limits>

namespace rpcrdma::client::v3 {
namespace {

constexpr std::uint32_t kNanosecondsPerSecond = 1'000'000'000;

/// In the order of wire::FileType, which starts at 1.
constexpr std::array<mode_t, 7> kTypes{S_IFREG, S_IFDIR,  S_IFBLK, S_IFCHR,
                                       S_IFLNK, S_IFSOCK, S_IFIFO};

timespec time_from_wire(wire::Time time) {
  return {time.seconds, std::min(time.nanoseconds, kNanosecondsPerSecond - 1)};
}

std::uint64_t change_attr_from_ctime(wire::Time changed) {
  return std::uint64_t{changed.seconds} << 32 | changed.nanoseconds;
}

/// Version 3 has only the years from 1970 to 2106.
wire::SetTime time_to_wire(const std::optional<timespec>& time) {
  if (!time) {
    return {};
  }
  if (time->tv_nsec == UTIME_NOW) {
    return {.set_it = wire::TimeHow::set_to_server_time};
  }
  const auto seconds =
      std::clamp<std::int64_t>(time->tv_sec, 0, std::numeric_limits<std::uint32_t>::max());
  return {wire::TimeHow::set_to_client_time,
          {static_cast<std::uint32_t>(seconds), static_cast<std::uint32_t>(time->tv_nsec)}};
}

DirectoryEntry entry_from_wire(wire::Entry&& entry) {
  return {.name = std::move(entry.name), .file_id = entry.fileid, .cookie = entry.cookie};
}

DirectoryEntry entry_from_wire(wire::EntryPlus&& plus) {
  DirectoryEntry entry = entry_from_wire(std::move(plus.entry));
  entry.handle = plus.file ? from_wire(*plus.file) : FileHandle();
  entry.attributes = from_wire(plus.attributes);
  return entry;
}

template <typename Item>
DirectoryPage page_from_wire(wire::DirListResults<Item>& results) {
  DirectoryPage page{.cookie_verifier = results.cookieverf,
                     .last = results.eof,
                     .directory = from_wire(results.dir_attributes)};
  page.entries.reserve(results.entries.size());
  for (Item& item : results.entries) {
    page.entries.push_back(entry_from_wire(std::move(item)));
  }
  return page;
}

}  // namespace

wire::FileHandle to_wire(const FileHandle& handle) {
  return wire::FileHandle(std::as_bytes(std::span(handle)));
}

wire::DirOpArgs to_wire(const FileHandle& directory, std::string_view name) {
  return {to_wire(directory), std::string(name)};
}

wire::Sattr to_wire(const AttributeChanges& changes) {
  return {changes.permissions,
          changes.uid,
          changes.gid,
          changes.size,
          time_to_wire(changes.accessed),
          time_to_wire(changes.modified)};
}

wire::FileType type_to_wire(mode_t mode) {
  return static_cast<wire::FileType>(std::ranges::find(kTypes, mode & S_IFMT) - kTypes.begin() + 1);
}

mode_t type_from_wire(wire::FileType type) { return kTypes.at(static_cast<std::size_t>(type) - 1); }

FileHandle from_wire(const wire::FileHandle& handle) {
  return {reinterpret_cast<const char*>(handle.bytes().data()), handle.bytes().size()};
}

Attributes from_wire(const wire::Fattr& attributes) {
  constexpr std::uint64_t kMaxSize = std::numeric_limits<off_t>::max();
  return {.mode = type_from_wire(attributes.type) | (attributes.mode & ALLPERMS),
          .links = attributes.nlink,
          .uid = attributes.uid,
          .gid = attributes.gid,
          .size = std::min(attributes.size, kMaxSize),
          .used = std::min(attributes.used, kMaxSize),
          .device = makedev(attributes.rdev.major_number, attributes.rdev.minor_number),
          .file_id = attributes.fileid,
          .file_system = attributes.fsid,
          .accessed = time_from_wire(attributes.atime),
          .modified = time_from_wire(attributes.mtime),
          .changed = time_from_wire(attributes.ctime),
          .change_attr = change_attr_from_ctime(attributes.ctime)};
}

MaybeAttributes from_wire(const std::optional<wire::Fattr>& attributes) {
  return attributes ? MaybeAttributes(from_wire(*attributes)) : std::nullopt;
}

MaybeAttributes from_wire(const wire::WccData& change) {
  MaybeAttributes after = from_wire(change.after);
  if (after && change.before) {
    after->wcc_before = change_attr_from_ctime(change.before->ctime);
  }
  return after;
}

nfs::acl3::Secattr to_wire(const Acls& acls, const Attributes& file) {
  const Acl access = acls.access.empty() ? nfs::acl_of_mode(file.mode) : acls.access;
  return {nfs::acl3::kAccessEntries | (S_ISDIR(file.mode) ? nfs::acl3::kDefaultEntries : 0),
          nfs::acl3::to_list(access, file.uid, file.gid, 0),
          nfs::acl3::to_list(acls.defaults, file.uid, file.gid, nfs::acl3::kDefaultTag)};
}

std::optional<Acls> from_wire(const nfs::acl3::Secattr& lists) {
  std::optional<Acl> access = nfs::acl3::from_list(lists.access);
  std::optional<Acl> defaults = nfs::acl3::from_list(lists.defaults);
  if (!access || !defaults) {
    return std::nullopt;
  }
  return Acls{nfs::is_only_a_mode(*access) ? Acl() : std::move(*access), std::move(*defaults)};
}

DirectoryPage from_wire(wire::ReaddirResults&& results) { return page_from_wire(results); }
DirectoryPage from_wire(wire::ReaddirplusResults&& results) { return page_from_wire(results); }

std::uint32_t access_to_ask(bool is_directory) {
  return wire::kAccessRead | wire::kAccessModify | wire::kAccessExtend |
         (is_directory ? wire::kAccessLookup | wire::kAccessDelete : wire::kAccessExecute);
}

Rights rights_from_access(std::uint32_t access, bool is_directory) {
  const auto right_if = [access](std::uint32_t bits, Rights right) {
    return (access & bits) != 0 ? right : 0;
  };
  return static_cast<Rights>(
      right_if(wire::kAccessRead, kMayRead) |
      right_if(wire::kAccessModify | wire::kAccessExtend, kMayWrite) |
      right_if(is_directory ? wire::kAccessLookup : wire::kAccessExecute, kMayExecute));
}

}  // namespace rpcrdma::client::v3
