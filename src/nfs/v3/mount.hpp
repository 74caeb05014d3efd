#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "nfs/v3/types.hpp"
#include "nfs/xdr/procedure.hpp"

/// MOUNT version 3, which turns an export's path into a handle (RFC 1813 §5).
namespace rpcrdma::nfs::mount3 {

inline constexpr std::uint32_t kProgram = 100005;
inline constexpr std::uint32_t kVersion = 3;

inline constexpr std::size_t kMaxPath = 1024;
inline constexpr std::size_t kMaxName = 255;

/// The protocol sets no bounds on its lists, so these are ours.
inline constexpr std::size_t kMaxFlavors = 64;
inline constexpr std::size_t kMaxListItems = 65536;
inline constexpr std::size_t kMaxListSize = std::size_t{256} << 10;

/// The authentication flavors that we speak (RFC 5531 §8.2).
inline constexpr std::uint32_t kAuthNone = 0;
inline constexpr std::uint32_t kAuthSys = 1;

struct Path {
  std::string path;

  static void fields(auto& self, auto& wire) { wire.text(self.path, kMaxPath); }
};

struct MountResults {
  Status status = Status::ok;
  v3::FileHandle root;
  std::vector<std::uint32_t> flavors;

  static void fields(auto& self, auto& wire) {
    wire(self.status);
    if (self.status == Status::ok) {
      wire(self.root);
      wire.array(self.flavors, kMaxFlavors);
    }
  }
};

struct Mounted {
  std::string host;
  std::string path;

  static void fields(auto& self, auto& wire) {
    wire.text(self.host, kMaxName);
    wire.text(self.path, kMaxPath);
  }
};

struct DumpResults {
  std::vector<Mounted> mounts;

  static void fields(auto& self, auto& wire) { wire.list(self.mounts, kMaxListItems); }
};

struct Group {
  std::string name;

  static void fields(auto& self, auto& wire) { wire.text(self.name, kMaxName); }
};

struct Exported {
  std::string path;
  std::vector<Group> groups;  ///< Who may mount it.

  static void fields(auto& self, auto& wire) {
    wire.text(self.path, kMaxPath);
    wire.list(self.groups, kMaxListItems);
  }
};

struct ExportResults {
  std::vector<Exported> exports;

  static void fields(auto& self, auto& wire) { wire.list(self.exports, kMaxListItems); }
};

template <std::uint32_t Number, typename Arguments, typename Results, std::size_t MaxResultsSize>
using Procedure = nfs::Procedure<kProgram, kVersion, Number, Arguments, Results, MaxResultsSize>;

struct Null : Procedure<0, Void, Void, 0> {
  static constexpr std::string_view kName = "NULL";
};

struct Mount
    : Procedure<1, Path, MountResults, v3::kStatusSize + v3::kHandleSize + 4 + 4 * kMaxFlavors> {
  static constexpr std::string_view kName = "MNT";
};

struct Dump : Procedure<2, Void, DumpResults, kMaxListSize> {
  static constexpr std::string_view kName = "DUMP";
};

struct Unmount : Procedure<3, Path, Void, 0> {
  static constexpr std::string_view kName = "UMNT";
};

struct UnmountAll : Procedure<4, Void, Void, 0> {
  static constexpr std::string_view kName = "UMNTALL";
};

struct Export : Procedure<5, Void, ExportResults, kMaxListSize> {
  static constexpr std::string_view kName = "EXPORT";
};

/// In the order of their numbers.
using Procedures = std::tuple<Null, Mount, Dump, Unmount, UnmountAll, Export>;

}  // namespace rpcrdma::nfs::mount3
