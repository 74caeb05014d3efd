#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "nfs/v3/types.hpp"
#include "nfs/xdr/procedure.hpp"

/// NFSACL version 3, which carries POSIX ACLs on the connection of NFS. No RFC defines it: this is
/// what the Linux client speaks.
namespace rpcrdma::nfs::acl3 {

inline constexpr std::uint32_t kProgram = 100227;
inline constexpr std::uint32_t kVersion = 3;
inline constexpr std::size_t kMaxEntries = 1024;

/// The parts that a message asks for or holds.
inline constexpr std::uint32_t kAccessEntries = 0x1;
inline constexpr std::uint32_t kAccessCount = 0x2;
inline constexpr std::uint32_t kDefaultEntries = 0x4;
inline constexpr std::uint32_t kDefaultCount = 0x8;
inline constexpr std::uint32_t kAllParts = 0xf;

/// Added to the tag of each entry of a default ACL.
inline constexpr std::uint32_t kDefaultTag = 0x1000;

struct Entry {
  std::uint32_t tag = 0;
  std::uint32_t id = 0;
  std::uint32_t rights = 0;

  bool operator==(const Entry&) const = default;

  static void fields(auto& self, auto& wire) { wire(self.tag, self.id, self.rights); }
};

struct List {
  std::uint32_t count = 0;  ///< Given even when the entries were not asked for.
  std::vector<Entry> entries;

  static void fields(auto& self, auto& wire) {
    wire(self.count);
    wire.array(self.entries, kMaxEntries);
  }
};

struct Lists {
  std::uint32_t parts = 0;
  List access;
  List defaults;

  static void fields(auto& self, auto& wire) { wire(self.parts, self.access, self.defaults); }
};

struct GetaclArguments {
  v3::FileHandle file;
  std::uint32_t parts = 0;

  static void fields(auto& self, auto& wire) { wire(self.file, self.parts); }
};

struct GetaclResults {
  Status status = Status::ok;
  std::optional<v3::Attributes> attributes;
  Lists lists;

  static void fields(auto& self, auto& wire) {
    wire(self.status, self.attributes);
    if (self.status == Status::ok) {
      wire(self.lists);
    }
  }
};

struct SetaclArguments {
  v3::FileHandle file;
  Lists lists;

  static void fields(auto& self, auto& wire) { wire(self.file, self.lists); }
};

struct SetaclResults {
  Status status = Status::ok;
  std::optional<v3::Attributes> attributes;

  static void fields(auto& self, auto& wire) { wire(self.status, self.attributes); }
};

inline constexpr std::size_t kHeadSize = v3::kStatusSize + v3::kOptionalAttributesSize;
inline constexpr std::size_t kListSize = 8 + 12 * kMaxEntries;

struct Getacl : Procedure<kProgram, kVersion, 1, GetaclArguments, GetaclResults,
                          kHeadSize + 4 + 2 * kListSize> {
  static constexpr std::string_view kName = "GETACL";
};

struct Setacl : Procedure<kProgram, kVersion, 2, SetaclArguments, SetaclResults, kHeadSize> {
  static constexpr std::string_view kName = "SETACL";
};

}  // namespace rpcrdma::nfs::acl3
