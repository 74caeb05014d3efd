#include "client/v4/conversions.hpp"

#include <sys/sysmacros.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <limits>

#include "client/v3/conversions.hpp"

namespace rpcrdma::client::v4 {
namespace {

constexpr std::uint32_t kNobody = 65534;

timespec time_of(const std::optional<wire::Time>& time) {
  constexpr std::uint32_t kLastNanosecond = 999'999'999;
  return time ? timespec{time->seconds, std::min(time->nanoseconds, kLastNanosecond)} : timespec{};
}

std::optional<wire::SetTime> new_time(const std::optional<timespec>& time) {
  if (!time) {
    return std::nullopt;
  }
  if (time->tv_nsec == UTIME_NOW) {
    return wire::SetTime{};
  }
  return wire::SetTime{wire::Time{time->tv_sec, static_cast<std::uint32_t>(time->tv_nsec)}};
}

/// Looking a name up could block the loop, so all names but root's belong to nobody.
std::uint32_t id_of(const std::optional<wire::Principal>& principal) {
  if (!principal) {
    return kNobody;
  }
  return id_from_wire(principal->text).value_or(principal->text.starts_with("root@") ? 0 : kNobody);
}

std::optional<wire::Principal> principal_of(std::optional<std::uint32_t> id) {
  return id ? std::optional(wire::Principal{std::to_string(*id)}) : std::nullopt;
}

}  // namespace

Compound& add_getattr(Compound& compound) {
  return compound.add<wire::Getattr>(kStatAttributes, kStatResultsSize);
}

MaybeAttributes take_attributes(CompoundResult& answer) {
  const auto results = answer.take<wire::Getattr>();
  return results ? from_wire(results->attributes) : std::nullopt;
}

// ChangeInfo::atomic is not asked for: no server in user space can promise it, and the same values
// in version 3 never came with that promise.
MaybeAttributes take_attributes(CompoundResult& answer, const wire::ChangeInfo& change) {
  MaybeAttributes attributes = take_attributes(answer);
  if (attributes && attributes->change_attr == change.after) {
    attributes->wcc_before = change.before;
  }
  return attributes;
}

Compound& add_pre_op_getattr(Compound& compound) {
  return compound.add<wire::Getattr>({wire::Attribute::change});
}

std::optional<std::uint64_t> take_wcc_before(CompoundResult& answer) {
  const auto results = answer.take<wire::Getattr>();
  return results ? results->attributes.change : std::nullopt;
}

MaybeAttributes take_attributes(CompoundResult& answer, std::optional<std::uint64_t> wcc_before) {
  MaybeAttributes attributes = take_attributes(answer);
  if (attributes) {
    attributes->wcc_before = wcc_before;
  }
  return attributes;
}

Compound& add_getfh(Compound& compound) {
  return compound.add<wire::Getfh>({}, 12 + wire::FileHandle::kCapacity);
}

std::optional<FileHandle> take_handle(CompoundResult& answer) {
  const auto results = answer.take<wire::Getfh>();
  if (!results || results->file.bytes().empty()) {
    return std::nullopt;
  }
  return from_wire(results->file);
}

MaybeAttributes from_wire(const wire::Fattr& attributes) {
  constexpr std::uint64_t kMaxSize = std::numeric_limits<off_t>::max();
  if (!attributes.type || !attributes.change || !attributes.size) {
    return std::nullopt;
  }
  const auto type = static_cast<nfs::v3::FileType>(*attributes.type);
  if (!known(type)) {
    return std::nullopt;
  }
  const wire::SpecData device = attributes.rawdev.value_or(wire::SpecData{});
  const wire::Fsid fsid = attributes.fsid.value_or(wire::Fsid{});
  return Attributes{.mode = v3::type_from_wire(type) | (attributes.mode.value_or(0) & ALLPERMS),
                    .links = attributes.numlinks.value_or(1),
                    .uid = id_of(attributes.owner),
                    .gid = id_of(attributes.owner_group),
                    .size = std::min(*attributes.size, kMaxSize),
                    .used = std::min(attributes.space_used.value_or(0), kMaxSize),
                    .device = makedev(device.major_number, device.minor_number),
                    .file_id = attributes.fileid.value_or(0),
                    .file_system = fsid.major_number ^ std::rotl(fsid.minor_number, 32),
                    .accessed = time_of(attributes.time_access),
                    .modified = time_of(attributes.time_modify),
                    .changed = time_of(attributes.time_metadata),
                    .change_attr = *attributes.change};
}

FileHandle from_wire(const wire::FileHandle& handle) {
  return {reinterpret_cast<const char*>(handle.bytes().data()), handle.bytes().size()};
}

DirectoryEntry from_wire(wire::Entry&& entry) {
  const wire::Fattr& sent = entry.attributes;
  // Programs skip an entry whose number is 0, and one that the server could not examine has none.
  return {.name = std::move(entry.name),
          .file_id = sent.fileid.value_or(sent.mounted_on_fileid.value_or(entry.cookie)),
          .cookie = entry.cookie,
          .handle = sent.filehandle ? from_wire(*sent.filehandle) : FileHandle(),
          .attributes = from_wire(sent)};
}

wire::Fattr to_wire(const AttributeChanges& changes) {
  return {.size = changes.size,
          .mode = changes.permissions,
          .owner = principal_of(changes.uid),
          .owner_group = principal_of(changes.gid),
          .time_access_set = new_time(changes.accessed),
          .time_modify_set = new_time(changes.modified)};
}

wire::Fattr to_wire(const NewFile& file) {
  wire::Fattr attributes{.time_access_set = new_time(file.accessed)};
  if (file.umask && !S_ISLNK(file.mode)) {
    attributes.mode_umask = {file.mode & ALLPERMS, *file.umask & ACCESSPERMS};
  } else {
    attributes.mode = file.mode & ALLPERMS;
  }
  return attributes;
}

std::optional<std::uint32_t> id_from_wire(std::string_view principal) {
  const std::string_view digits = principal.substr(0, principal.find('@'));
  const char* const end = digits.data() + digits.size();
  std::uint32_t id = 0;
  const auto [rest, error] = std::from_chars(digits.begin(), digits.end(), id);
  return error == std::errc() && rest == end ? std::optional(id) : std::nullopt;
}

}  // namespace rpcrdma::client::v4
