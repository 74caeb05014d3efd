#include "server/v3/conversions.hpp"

#include <algorithm>

namespace rpcrdma::server {
namespace {

// Both list the types in the same order, the wire from 1.
static_assert(static_cast<unsigned>(storage::FileType::fifo) + 1 ==
              static_cast<unsigned>(v3::FileType::fifo));
static_assert(storage::kMaxHandleSize <= v3::FileHandle::kCapacity);

/// Version 3 can say only the years 1970 to 2106.
v3::Time wire_time(storage::Timestamp time) {
  return {static_cast<std::uint32_t>(std::clamp<std::int64_t>(time.seconds, 0, 0xffffffff)),
          time.nanoseconds};
}

storage::TimeChange time_change(const v3::SetTime& time) {
  using To = storage::TimeChange::To;
  if (time.set_it == v3::TimeHow::set_to_client_time) {
    return {To::given, from_wire(time.time)};
  }
  return {time.set_it == v3::TimeHow::set_to_server_time ? To::now : To::keep};
}

}  // namespace

v3::Fattr to_wire(const storage::FileStat& attributes) {
  return {.type = static_cast<v3::FileType>(static_cast<unsigned>(attributes.type) + 1),
          .mode = attributes.mode,
          .nlink = attributes.nlink,
          .uid = attributes.uid,
          .gid = attributes.gid,
          .size = attributes.size,
          .used = attributes.used,
          .rdev = {attributes.device.major, attributes.device.minor},
          .fsid = attributes.file_system,
          .fileid = attributes.ino,
          .atime = wire_time(attributes.atime),
          .mtime = wire_time(attributes.mtime),
          .ctime = wire_time(attributes.ctime)};
}

v3::WccData to_wire(const storage::Wcc& wcc) {
  const storage::FileStat& before = wcc.before;
  return {v3::WccAttr{before.size, wire_time(before.mtime), wire_time(before.ctime)},
          to_wire(wcc.after)};
}

v3::FileHandle to_wire(const storage::Handle& handle) { return v3::FileHandle(handle); }

storage::Timestamp from_wire(v3::Time time) { return {time.seconds, time.nanoseconds}; }

storage::FileType from_wire(v3::FileType type) {
  return static_cast<storage::FileType>(static_cast<unsigned>(type) - 1);
}

storage::AttributeChanges from_wire(const v3::Sattr& attributes) {
  return {.mode = attributes.mode,
          .uid = attributes.uid,
          .gid = attributes.gid,
          .size = attributes.size,
          .atime = time_change(attributes.atime),
          .mtime = time_change(attributes.mtime)};
}

std::uint32_t rights_of(const storage::Permissions& may) {
  constexpr std::uint32_t kWriting = v3::kAccessModify | v3::kAccessExtend;
  const std::uint32_t reading = may.read ? v3::kAccessRead : 0;
  if (may.attributes.type == storage::FileType::directory) {
    return reading | (may.execute ? v3::kAccessLookup : 0) |
           (may.write && may.execute ? kWriting | v3::kAccessDelete : 0);
  }
  return reading | (may.execute ? v3::kAccessExecute : 0) | (may.write ? kWriting : 0);
}

storage::Durability durability_of(v3::StableHow stability) {
  if (stability == v3::StableHow::unstable) {
    return storage::Durability::none;
  }
  return stability == v3::StableHow::data_sync ? storage::Durability::data
                                               : storage::Durability::data_and_metadata;
}

}  // namespace rpcrdma::server
