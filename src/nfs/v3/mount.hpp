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

/// `dirpath`.
struct DirPath {
  std::string path;

  static void fields(auto& self, auto& wire) { wire.text(self.path, kMaxPath); }
};

/// `mountres3`.
struct MountResults {
  Status status = Status::ok;
  v3::FileHandle fhandle;
  std::vector<std::uint32_t> auth_flavors;

  static void fields(auto& self, auto& wire) {
    wire(self.status);
    if (self.status == Status::ok) {
      wire(self.fhandle);
      wire.array(self.auth_flavors, kMaxFlavors);
    }
  }
};

/// `mountbody`.
struct MountBody {
  std::string hostname;
  std::string directory;

  static void fields(auto& self, auto& wire) {
    wire.text(self.hostname, kMaxName);
    wire.text(self.directory, kMaxPath);
  }
};

/// `mountlist`.
struct DumpResults {
  std::vector<MountBody> mounts;

  static void fields(auto& self, auto& wire) { wire.list(self.mounts, kMaxListItems); }
};

/// `groupnode`.
struct Group {
  std::string name;

  static void fields(auto& self, auto& wire) { wire.text(self.name, kMaxName); }
};

/// `exportnode`.
struct ExportNode {
  std::string dir;
  std::vector<Group> groups;  ///< Who may mount it.

  static void fields(auto& self, auto& wire) {
    wire.text(self.dir, kMaxPath);
    wire.list(self.groups, kMaxListItems);
  }
};

/// `exports`.
struct ExportResults {
  std::vector<ExportNode> exports;

  static void fields(auto& self, auto& wire) { wire.list(self.exports, kMaxListItems); }
};

template <std::uint32_t Number, typename Arguments, typename Results, std::size_t MaxResultsSize>
using Procedure = nfs::Procedure<kProgram, kVersion, Number, Arguments, Results, MaxResultsSize>;

struct Null : Procedure<0, Void, Void, 0> {
  static constexpr std::string_view kName = "NULL";
};

struct Mount
    : Procedure<1, DirPath, MountResults, v3::kStatusSize + v3::kHandleSize + 4 + 4 * kMaxFlavors> {
  static constexpr std::string_view kName = "MNT";
};

struct Dump : Procedure<2, Void, DumpResults, kMaxListSize> {
  static constexpr std::string_view kName = "DUMP";
};

struct Unmount : Procedure<3, DirPath, Void, 0> {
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
