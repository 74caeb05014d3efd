#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <tuple>

#include "nfs/v3/messages.hpp"
#include "nfs/xdr/procedure.hpp"

/// The procedures of NFS version 3. Include this header for all of the protocol.
///
/// This directory holds the wire types of NFSv3 and of the programs beside it: MOUNT, NFSACL and
/// our ACL hints. They are plain values, for any thread, and use only nfs/xdr and nfs/common.
namespace rpcrdma::nfs::v3 {

/// `BodySize` is the largest size of the results after their status.
template <std::uint32_t Number, typename Arguments, typename Results, std::size_t BodySize>
using Procedure =
    nfs::Procedure<kProgram, kVersion, Number, Arguments, Results, kStatusSize + BodySize>;

inline constexpr std::size_t kCreatedSize = 4 + kHandleSize + kPostOpAttrSize + kWccDataSize;

struct Null : Procedure<0, Void, Void, 0> {
  static constexpr std::string_view kName = "NULL";
};

struct Getattr : Procedure<1, FileHandle, GetattrResults, kFattrSize> {
  static constexpr std::string_view kName = "GETATTR";
};

struct Setattr : Procedure<2, SetattrArguments, WccResults, kWccDataSize> {
  static constexpr std::string_view kName = "SETATTR";
};

struct Lookup : Procedure<3, DirOpArgs, LookupResults, kHandleSize + 2 * kPostOpAttrSize> {
  static constexpr std::string_view kName = "LOOKUP";
};

struct Access : Procedure<4, AccessArguments, AccessResults, kPostOpAttrSize + 4> {
  static constexpr std::string_view kName = "ACCESS";
};

struct Readlink : Procedure<5, FileHandle, ReadlinkResults, kPostOpAttrSize + 4> {
  static constexpr std::string_view kName = "READLINK";
  static constexpr std::size_t max_bulk_size(const Arguments&) { return kMaxPath; }
};

struct Read : Procedure<6, RangeArguments, ReadResults, kPostOpAttrSize + 12> {
  static constexpr std::string_view kName = "READ";
  static constexpr std::size_t max_bulk_size(const Arguments& arguments) { return arguments.count; }
};

struct Write : Procedure<7, WriteArguments, WriteResults, kWccDataSize + 16> {
  static constexpr std::string_view kName = "WRITE";
};

struct Create : Procedure<8, CreateArguments, CreateResults, kCreatedSize> {
  static constexpr std::string_view kName = "CREATE";
};

struct Mkdir : Procedure<9, MkdirArguments, CreateResults, kCreatedSize> {
  static constexpr std::string_view kName = "MKDIR";
};

struct Symlink : Procedure<10, SymlinkArguments, CreateResults, kCreatedSize> {
  static constexpr std::string_view kName = "SYMLINK";
};

struct Mknod : Procedure<11, MknodArguments, CreateResults, kCreatedSize> {
  static constexpr std::string_view kName = "MKNOD";
};

struct Remove : Procedure<12, DirOpArgs, WccResults, kWccDataSize> {
  static constexpr std::string_view kName = "REMOVE";
};

struct Rmdir : Procedure<13, DirOpArgs, WccResults, kWccDataSize> {
  static constexpr std::string_view kName = "RMDIR";
};

struct Rename : Procedure<14, RenameArguments, RenameResults, 2 * kWccDataSize> {
  static constexpr std::string_view kName = "RENAME";
};

struct Link : Procedure<15, LinkArguments, LinkResults, kPostOpAttrSize + kWccDataSize> {
  static constexpr std::string_view kName = "LINK";
};

struct Readdir : Procedure<16, ReaddirArguments, ReaddirResults, kEmptyDirListSize> {
  static constexpr std::string_view kName = "READDIR";
  static constexpr std::size_t max_results_size(const Arguments& arguments) {
    return kStatusSize + std::max<std::size_t>(arguments.maxcount, kEmptyDirListSize);
  }
};

struct Readdirplus : Procedure<17, ReaddirplusArguments, ReaddirplusResults, kEmptyDirListSize> {
  static constexpr std::string_view kName = "READDIRPLUS";
  static constexpr std::size_t max_results_size(const Arguments& arguments) {
    return kStatusSize + std::max<std::size_t>(arguments.maxcount, kEmptyDirListSize);
  }
};

struct Fsstat : Procedure<18, FileHandle, FsstatResults, kPostOpAttrSize + 52> {
  static constexpr std::string_view kName = "FSSTAT";
};

struct Fsinfo : Procedure<19, FileHandle, FsinfoResults, kPostOpAttrSize + 48> {
  static constexpr std::string_view kName = "FSINFO";
};

struct Pathconf : Procedure<20, FileHandle, PathconfResults, kPostOpAttrSize + 24> {
  static constexpr std::string_view kName = "PATHCONF";
};

struct Commit : Procedure<21, RangeArguments, CommitResults, kWccDataSize + 8> {
  static constexpr std::string_view kName = "COMMIT";
};

/// In the order of their numbers.
using Procedures = std::tuple<Null, Getattr, Setattr, Lookup, Access, Readlink, Read, Write, Create,
                              Mkdir, Symlink, Mknod, Remove, Rmdir, Rename, Link, Readdir,
                              Readdirplus, Fsstat, Fsinfo, Pathconf, Commit>;

}  // namespace rpcrdma::nfs::v3
