#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "nfs/common/posix_acl.hpp"
#include "nfs/v3/types.hpp"
#include "nfs/xdr/procedure.hpp"

/// NFSACL version 3, which carries POSIX ACLs on the connection of NFS. No RFC defines it: this is
/// what the Linux client speaks.
namespace rpcrdma::nfs::acl3 {

inline constexpr std::uint32_t kProgram = 100227;
inline constexpr std::uint32_t kVersion = 3;
inline constexpr std::size_t kMaxEntries = 1024;

/// The bits of `mask`, which say what a message asks for or holds. Linux calls them NFS_ACL,
/// NFS_ACLCNT, NFS_DFACL and NFS_DFACLCNT.
inline constexpr std::uint32_t kAccessEntries = 0x1;
inline constexpr std::uint32_t kAccessCount = 0x2;
inline constexpr std::uint32_t kDefaultEntries = 0x4;
inline constexpr std::uint32_t kDefaultCount = 0x8;
inline constexpr std::uint32_t kFullMask = 0xf;

/// NFS_ACL_DEFAULT, which is added to the tag of each entry of a default ACL.
inline constexpr std::uint32_t kDefaultTag = 0x1000;

/// `aclent`.
struct Entry {
  std::uint32_t tag = 0;
  std::uint32_t id = 0;
  std::uint32_t perm = 0;

  bool operator==(const Entry&) const = default;

  static void fields(auto& self, auto& wire) { wire(self.tag, self.id, self.perm); }
};

struct List {
  std::uint32_t count = 0;  ///< Given even when the entries were not asked for.
  std::vector<Entry> entries;

  static void fields(auto& self, auto& wire) {
    wire(self.count);
    wire.array(self.entries, kMaxEntries);
  }
};

/// On the wire every ACL has a mask, even one that says no more than a mode, and the entries of the
/// file's owner and group carry `uid` and `gid`. `added_tag` is 0 or kDefaultTag.
List to_list(Acl acl, std::uint32_t uid, std::uint32_t gid, std::uint32_t added_tag);

/// Sorts the entries, and drops a mask that was there only for the wire. Nothing if an entry is
/// invalid.
std::optional<Acl> from_list(const List& list);

/// `secattr`: a file's access ACL and its default ACL.
struct Secattr {
  std::uint32_t mask = 0;
  List access;
  List defaults;

  static void fields(auto& self, auto& wire) { wire(self.mask, self.access, self.defaults); }
};

struct GetaclArguments {
  v3::FileHandle file;
  std::uint32_t mask = 0;

  static void fields(auto& self, auto& wire) { wire(self.file, self.mask); }
};

struct GetaclResults {
  Status status = Status::ok;
  std::optional<v3::Fattr> attributes;
  Secattr secattr;

  static void fields(auto& self, auto& wire) {
    wire(self.status, self.attributes);
    if (self.status == Status::ok) {
      wire(self.secattr);
    }
  }
};

struct SetaclArguments {
  v3::FileHandle file;
  Secattr secattr;

  static void fields(auto& self, auto& wire) { wire(self.file, self.secattr); }
};

struct SetaclResults {
  Status status = Status::ok;
  std::optional<v3::Fattr> attributes;

  static void fields(auto& self, auto& wire) { wire(self.status, self.attributes); }
};

inline constexpr std::size_t kHeadSize = v3::kStatusSize + v3::kPostOpAttrSize;
inline constexpr std::size_t kListSize = 8 + 12 * kMaxEntries;

struct Getacl : Procedure<kProgram, kVersion, 1, GetaclArguments, GetaclResults,
                          kHeadSize + 4 + 2 * kListSize> {
  static constexpr std::string_view kName = "GETACL";
};

struct Setacl : Procedure<kProgram, kVersion, 2, SetaclArguments, SetaclResults, kHeadSize> {
  static constexpr std::string_view kName = "SETACL";
};

}  // namespace rpcrdma::nfs::acl3
