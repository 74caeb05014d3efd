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

std::uint64_t version_at(wire::Time changed) {
  return std::uint64_t{changed.seconds} << 32 | changed.nanoseconds;
}

/// Version 3 has only the years from 1970 to 2106.
wire::NewTime time_to_wire(const std::optional<timespec>& time) {
  if (!time) {
    return {};
  }
  if (time->tv_nsec == UTIME_NOW) {
    return {.source = wire::TimeSource::server};
  }
  const auto seconds =
      std::clamp<std::int64_t>(time->tv_sec, 0, std::numeric_limits<std::uint32_t>::max());
  return {wire::TimeSource::client,
          {static_cast<std::uint32_t>(seconds), static_cast<std::uint32_t>(time->tv_nsec)}};
}

DirectoryEntry entry_from_wire(wire::Entry&& entry) {
  return {.name = std::move(entry.name), .file_id = entry.fileid, .cookie = entry.cookie};
}

DirectoryEntry entry_from_wire(wire::EntryPlus&& plus) {
  DirectoryEntry entry = entry_from_wire(std::move(plus.entry));
  entry.handle = plus.file ? from_wire(*plus.file) : Handle();
  entry.attributes = from_wire(plus.attributes);
  return entry;
}

template <typename Item>
DirectoryPage page_from_wire(wire::Listing<Item>& results) {
  DirectoryPage page{.verifier = results.verifier,
                     .last = results.eof,
                     .directory = from_wire(results.directory_attributes)};
  page.entries.reserve(results.entries.size());
  for (Item& item : results.entries) {
    page.entries.push_back(entry_from_wire(std::move(item)));
  }
  return page;
}

/// On the wire every ACL has a mask, and the entries of the owner and the group carry their ids.
nfs::acl3::List acl_to_wire(Acl acl, const Attributes& file, std::uint32_t added_tag) {
  using Whom = AclEntry::Whom;
  if (acl.size() == 3) {
    acl.insert(acl.begin() + 2, {Whom::mask, acl[1].rights});
  }
  nfs::acl3::List list{.count = static_cast<std::uint32_t>(acl.size())};
  for (const AclEntry& entry : acl) {
    const std::uint32_t owner = entry.whom == Whom::owner ? file.uid : file.gid;
    const bool is_owner = entry.whom == Whom::owner || entry.whom == Whom::owning_group;
    list.entries.push_back({static_cast<std::uint32_t>(entry.whom) | added_tag,
                            is_owner ? owner : entry.id, entry.rights});
  }
  return list;
}

std::optional<Acl> acl_from_wire(const nfs::acl3::List& list) {
  using Whom = AclEntry::Whom;
  Acl acl;
  for (const nfs::acl3::Entry& sent : list.entries) {
    const auto entry = make_acl_entry(sent.tag & ~nfs::acl3::kDefaultTag, sent.rights, sent.id);
    if (!entry) {
      return std::nullopt;
    }
    acl.push_back(*entry);
  }
  std::ranges::sort(acl, {}, [](const AclEntry& entry) { return std::pair(entry.whom, entry.id); });
  if (acl.size() == 4 && acl[2].whom == Whom::mask && acl[2].rights == acl[1].rights) {
    acl.erase(acl.begin() + 2);
  }
  return acl;
}

}  // namespace

wire::FileHandle to_wire(const Handle& handle) {
  return wire::FileHandle(std::as_bytes(std::span(handle)));
}

wire::Place to_wire(const Handle& directory, std::string_view name) {
  return {to_wire(directory), std::string(name)};
}

wire::NewAttributes to_wire(const AttributeChanges& changes) {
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

Handle from_wire(const wire::FileHandle& handle) {
  return {reinterpret_cast<const char*>(handle.bytes().data()), handle.bytes().size()};
}

Attributes from_wire(const wire::Attributes& attributes) {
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
          .version = version_at(attributes.ctime)};
}

MaybeAttributes from_wire(const std::optional<wire::Attributes>& attributes) {
  return attributes ? MaybeAttributes(from_wire(*attributes)) : std::nullopt;
}

MaybeAttributes from_wire(const wire::Change& change) {
  MaybeAttributes after = from_wire(change.after);
  if (after && change.before) {
    after->version_before = version_at(change.before->ctime);
  }
  return after;
}

nfs::acl3::Lists to_wire(const Acls& acls, const Attributes& file) {
  const Acl access = acls.access.empty() ? acl_of_mode(file.mode) : acls.access;
  return {nfs::acl3::kAccessEntries | (S_ISDIR(file.mode) ? nfs::acl3::kDefaultEntries : 0),
          acl_to_wire(access, file, 0), acl_to_wire(acls.defaults, file, nfs::acl3::kDefaultTag)};
}

std::optional<Acls> from_wire(const nfs::acl3::Lists& lists) {
  std::optional<Acl> access = acl_from_wire(lists.access);
  std::optional<Acl> defaults = acl_from_wire(lists.defaults);
  if (!access || !defaults) {
    return std::nullopt;
  }
  return Acls{is_only_a_mode(*access) ? Acl() : std::move(*access), std::move(*defaults)};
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
