#include "client/core/acl.hpp"

#include <endian.h>
#include <linux/posix_acl_xattr.h>

#include <algorithm>
#include <bit>
#include <cstring>

namespace rpcrdma::client {
namespace {

using Whom = AclEntry::Whom;

constexpr std::uint32_t kEveryRight = 7;
constexpr std::uint32_t kNoId = ~std::uint32_t{0};

bool names_someone(Whom whom) { return whom == Whom::user || whom == Whom::group; }

std::optional<mode_t> rights_of(const Acl& acl, Whom whom) {
  const auto entry = std::ranges::find(acl, whom, &AclEntry::whom);
  return entry != acl.end() ? std::optional<mode_t>(entry->rights) : std::nullopt;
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

std::optional<AclEntry> make_acl_entry(std::uint32_t tag, std::uint32_t rights, std::uint32_t id) {
  if (!std::has_single_bit(tag) || tag > static_cast<std::uint32_t>(Whom::others) ||
      rights > kEveryRight) {
    return std::nullopt;
  }
  const auto whom = static_cast<Whom>(tag);
  return AclEntry{whom, static_cast<std::uint8_t>(rights), names_someone(whom) ? id : 0};
}

Acl acl_of_mode(mode_t mode) {
  const auto bits = [mode](int shift) {
    return static_cast<std::uint8_t>(mode >> shift & kEveryRight);
  };
  return {{Whom::owner, bits(6)}, {Whom::owning_group, bits(3)}, {Whom::others, bits(0)}};
}

bool is_only_a_mode(const Acl& acl) {
  return std::ranges::none_of(acl, [](const AclEntry& entry) {
    return names_someone(entry.whom) || entry.whom == Whom::mask;
  });
}

mode_t mode_of_acl(const Acl& acl) {
  const mode_t group =
      rights_of(acl, Whom::mask).value_or(rights_of(acl, Whom::owning_group).value_or(0));
  return rights_of(acl, Whom::owner).value_or(0) << 6 | group << 3 |
         rights_of(acl, Whom::others).value_or(0);
}

std::string acl_to_xattr(const Acl& acl) {
  std::string value;
  append_record(value, posix_acl_xattr_header{htole32(POSIX_ACL_XATTR_VERSION)});
  for (const AclEntry& entry : acl) {
    append_record(value, posix_acl_xattr_entry{
                             htole16(static_cast<std::uint16_t>(entry.whom)), htole16(entry.rights),
                             htole32(names_someone(entry.whom) ? entry.id : kNoId)});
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

}  // namespace rpcrdma::client
