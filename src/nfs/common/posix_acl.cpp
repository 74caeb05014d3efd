#include "nfs/common/posix_acl.hpp"

#include <endian.h>
#include <linux/posix_acl_xattr.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

namespace rpcrdma::nfs {
namespace {

constexpr std::uint32_t kAllPerms = 7;
constexpr std::uint32_t kNoId = ~std::uint32_t{0};

bool has_qualifier(AclTag tag) { return tag == AclTag::user || tag == AclTag::group; }

std::optional<mode_t> perm_of(const Acl& acl, AclTag tag) {
  const auto entry = std::ranges::find(acl, tag, &AclEntry::tag);
  return entry != acl.end() ? std::optional<mode_t>(entry->perm) : std::nullopt;
}

template <typename Record>
void append_record(std::string& bytes, const Record& record) {
  bytes.append(reinterpret_cast<const char*>(&record), sizeof record);
}

template <typename Record>
Record take_record(std::span<const char>& bytes) {
  Record record{};
  std::memcpy(&record, bytes.data(), sizeof record);
  bytes = bytes.subspan(sizeof record);
  return record;
}

}  // namespace

std::optional<AclEntry> make_acl_entry(std::uint32_t tag, std::uint32_t perm, std::uint32_t id) {
  if (!std::has_single_bit(tag) || tag > static_cast<std::uint32_t>(AclTag::other) ||
      perm > kAllPerms) {
    return std::nullopt;
  }
  const auto valid_tag = static_cast<AclTag>(tag);
  return AclEntry{valid_tag, static_cast<std::uint8_t>(perm), has_qualifier(valid_tag) ? id : 0};
}

void sort_acl(Acl& acl) {
  std::ranges::sort(acl, {}, [](const AclEntry& entry) { return std::pair(entry.tag, entry.id); });
}

Acl acl_of_mode(mode_t mode) {
  const auto bits = [mode](int shift) {
    return static_cast<std::uint8_t>(mode >> shift & kAllPerms);
  };
  return {{AclTag::user_obj, bits(6)}, {AclTag::group_obj, bits(3)}, {AclTag::other, bits(0)}};
}

bool is_only_a_mode(const Acl& acl) {
  return std::ranges::none_of(acl, [](const AclEntry& entry) {
    return has_qualifier(entry.tag) || entry.tag == AclTag::mask;
  });
}

mode_t mode_of_acl(const Acl& acl) {
  const mode_t group =
      perm_of(acl, AclTag::mask).value_or(perm_of(acl, AclTag::group_obj).value_or(0));
  return perm_of(acl, AclTag::user_obj).value_or(0) << 6 | group << 3 |
         perm_of(acl, AclTag::other).value_or(0);
}

std::string acl_to_xattr(const Acl& acl) {
  std::string value;
  append_record(value, posix_acl_xattr_header{htole32(POSIX_ACL_XATTR_VERSION)});
  for (const AclEntry& entry : acl) {
    append_record(value, posix_acl_xattr_entry{
                             htole16(static_cast<std::uint16_t>(entry.tag)), htole16(entry.perm),
                             htole32(has_qualifier(entry.tag) ? entry.id : kNoId)});
  }
  return value;
}

std::optional<Acl> acl_from_xattr(std::span<const char> value) {
  if (value.size() % sizeof(posix_acl_xattr_entry) != sizeof(posix_acl_xattr_header) ||
      le32toh(take_record<posix_acl_xattr_header>(value).a_version) != POSIX_ACL_XATTR_VERSION) {
    return std::nullopt;
  }
  Acl acl;
  while (!value.empty()) {
    const auto stored = take_record<posix_acl_xattr_entry>(value);
    const auto entry =
        make_acl_entry(le16toh(stored.e_tag), le16toh(stored.e_perm), le32toh(stored.e_id));
    if (!entry) {
      return std::nullopt;
    }
    acl.push_back(*entry);
  }
  return acl;
}

}  // namespace rpcrdma::nfs
