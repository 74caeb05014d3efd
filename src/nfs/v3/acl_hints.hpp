#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "nfs/v3/types.hpp"
#include "nfs/xdr/procedure.hpp"

/// A private program that says which files of a directory have no ACL. `ls -l` asks that of every
/// file, and NFSACL answers for only one at a time. It also says whether an export maps ids.
/// Neither end needs the other to have it.
namespace rpcrdma::nfs::acl_hints {

/// From the range that RFC 5531 §8.3 leaves to sites.
inline constexpr std::uint32_t kProgram = 0x2072'6461;
inline constexpr std::uint32_t kVersion = 1;
inline constexpr std::size_t kMaxNames = 128;

struct Name {
  std::string text;

  static void fields(auto& self, auto& wire) { wire.text(self.text, v3::kMaxName); }
};

struct FindPlainArguments {
  v3::FileHandle dir;
  std::vector<Name> names;

  static void fields(auto& self, auto& wire) {
    wire(self.dir);
    wire.array(self.names, kMaxNames);
  }
};

/// A file that has no ACL beyond its mode, with its attributes at the time of the check.
struct PlainFile {
  std::uint32_t index = 0;  ///< Among the names.
  v3::Fattr attributes;

  static void fields(auto& self, auto& wire) { wire(self.index, self.attributes); }
};

struct FindPlainResults {
  Status status = Status::ok;
  std::vector<PlainFile> files;

  static void fields(auto& self, auto& wire) {
    wire(self.status);
    if (self.status == Status::ok) {
      wire.array(self.files, kMaxNames);
    }
  }
};

struct FindPlain : Procedure<kProgram, kVersion, 1, FindPlainArguments, FindPlainResults,
                             v3::kStatusSize + 4 + kMaxNames * (4 + v3::kFattrSize)> {
  static constexpr std::string_view kName = "FIND_PLAIN";
};

/// Whether a client can predict the server's access decisions from owners, modes and ACLs.
struct IdMappingResults {
  Status status = Status::ok;
  bool hides_rights = false;  ///< A caller may have rights that they do not show.
  bool squashes_all = false;  ///< Every caller acts as one user.

  static void fields(auto& self, auto& wire) {
    wire(self.status);
    if (self.status == Status::ok) {
      wire(self.hides_rights, self.squashes_all);
    }
  }
};

struct IdMapping
    : Procedure<kProgram, kVersion, 2, v3::FileHandle, IdMappingResults, v3::kStatusSize + 8> {
  static constexpr std::string_view kName = "ID_MAPPING";
};

}  // namespace rpcrdma::nfs::acl_hints
