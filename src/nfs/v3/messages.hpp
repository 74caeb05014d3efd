#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "nfs/v3/types.hpp"

/// The arguments and results of NFS version 3 (RFC 1813 §3.3). In results, the fields inside the
/// test of `status` travel only on success. The four bulk items are the DDP-eligible ones of RFC
/// 8267 §4.
namespace rpcrdma::nfs::v3 {

/// `GETATTR3res`.
struct GetattrResults {
  Status status = Status::ok;
  Fattr attributes;

  static void fields(auto& self, auto& wire) {
    wire(self.status);
    if (self.status == Status::ok) {
      wire(self.attributes);
    }
  }
};

/// `SETATTR3args`.
struct SetattrArguments {
  FileHandle file;
  Sattr attributes;
  std::optional<Time> guard;  ///< `sattrguard3`: the ctime that the file must still have.

  static void fields(auto& self, auto& wire) { wire(self.file, self.attributes, self.guard); }
};

/// `SETATTR3res` with the file's `obj_wcc`; `REMOVE3res` and `RMDIR3res` with the directory's
/// `dir_wcc`.
struct WccResults {
  Status status = Status::ok;
  WccData wcc;

  static void fields(auto& self, auto& wire) { wire(self.status, self.wcc); }
};

/// `LOOKUP3res`.
struct LookupResults {
  Status status = Status::ok;
  FileHandle file;
  std::optional<Fattr> attributes;
  std::optional<Fattr> dir_attributes;

  static void fields(auto& self, auto& wire) {
    wire(self.status);
    if (self.status == Status::ok) {
      wire(self.file, self.attributes);
    }
    wire(self.dir_attributes);
  }
};

/// `ACCESS3args`.
struct AccessArguments {
  FileHandle file;
  std::uint32_t access = 0;

  static void fields(auto& self, auto& wire) { wire(self.file, self.access); }
};

/// `ACCESS3res`.
struct AccessResults {
  Status status = Status::ok;
  std::optional<Fattr> attributes;
  std::uint32_t access = 0;

  static void fields(auto& self, auto& wire) {
    wire(self.status, self.attributes);
    if (self.status == Status::ok) {
      wire(self.access);
    }
  }
};

/// `READLINK3res`.
struct ReadlinkResults {
  Status status = Status::ok;
  std::optional<Fattr> attributes;
  Buffer target;

  static void fields(auto& self, auto& wire) {
    wire(self.status, self.attributes);
    if (self.status == Status::ok) {
      wire.bulk(self.target, kMaxPath);
    }
  }
};

/// `READ3args` and `COMMIT3args`.
struct RangeArguments {
  FileHandle file;
  std::uint64_t offset = 0;
  std::uint32_t count = 0;

  static void fields(auto& self, auto& wire) { wire(self.file, self.offset, self.count); }
};

/// `READ3res`.
struct ReadResults {
  Status status = Status::ok;
  std::optional<Fattr> attributes;
  std::uint32_t count = 0;  ///< A peer's may disagree with `data`.
  bool eof = false;
  Buffer data;

  static void fields(auto& self, auto& wire) {
    wire(self.status, self.attributes);
    if (self.status == Status::ok) {
      wire(self.count, self.eof);
      wire.bulk(self.data, kMaxData);
    }
  }
};

/// `WRITE3args`.
struct WriteArguments {
  FileHandle file;
  std::uint64_t offset = 0;
  std::uint32_t count = 0;  ///< A peer's may disagree with `data`.
  StableHow stable = StableHow::unstable;
  Buffer data;

  static void fields(auto& self, auto& wire) {
    wire(self.file, self.offset, self.count, self.stable);
    wire.bulk(self.data, kMaxData);
  }
};

/// `WRITE3res`.
struct WriteResults {
  Status status = Status::ok;
  WccData file_wcc;
  std::uint32_t count = 0;
  StableHow committed = StableHow::unstable;
  Verifier writeverf = 0;

  static void fields(auto& self, auto& wire) {
    wire(self.status, self.file_wcc);
    if (self.status == Status::ok) {
      wire(self.count, self.committed, self.writeverf);
    }
  }
};

/// `CREATE3args`.
struct CreateArguments {
  DirOpArgs where;
  CreateMode mode = CreateMode::unchecked;
  Sattr attributes;         ///< Unless `exclusive`.
  Verifier createverf = 0;  ///< With `exclusive` only.

  static void fields(auto& self, auto& wire) {
    wire(self.where, self.mode);
    if (self.mode == CreateMode::exclusive) {
      wire(self.createverf);
    } else {
      wire(self.attributes);
    }
  }
};

/// `CREATE3res`, `MKDIR3res`, `SYMLINK3res` and `MKNOD3res`.
struct CreateResults {
  Status status = Status::ok;
  std::optional<FileHandle> file;
  std::optional<Fattr> attributes;
  WccData dir_wcc;

  static void fields(auto& self, auto& wire) {
    wire(self.status);
    if (self.status == Status::ok) {
      wire(self.file, self.attributes);
    }
    wire(self.dir_wcc);
  }
};

/// `MKDIR3args`.
struct MkdirArguments {
  DirOpArgs where;
  Sattr attributes;

  static void fields(auto& self, auto& wire) { wire(self.where, self.attributes); }
};

/// `SYMLINK3args`.
struct SymlinkArguments {
  DirOpArgs where;
  Sattr attributes;
  Buffer target;

  static void fields(auto& self, auto& wire) {
    wire(self.where, self.attributes);
    wire.bulk(self.target, kMaxPath);
  }
};

/// `MKNOD3args`.
struct MknodArguments {
  DirOpArgs where;
  FileType type = FileType::fifo;
  Sattr attributes;  ///< For devices, sockets and FIFOs.
  SpecData spec;     ///< For devices.

  static void fields(auto& self, auto& wire) {
    wire(self.where, self.type);
    if (self.type == FileType::block || self.type == FileType::character) {
      wire(self.attributes, self.spec);
    } else if (self.type == FileType::socket || self.type == FileType::fifo) {
      wire(self.attributes);
    }
  }
};

/// `RENAME3args`.
struct RenameArguments {
  DirOpArgs from;
  DirOpArgs to;

  static void fields(auto& self, auto& wire) { wire(self.from, self.to); }
};

/// `RENAME3res`.
struct RenameResults {
  Status status = Status::ok;
  WccData fromdir_wcc;
  WccData todir_wcc;

  static void fields(auto& self, auto& wire) {
    wire(self.status, self.fromdir_wcc, self.todir_wcc);
  }
};

/// `LINK3args`.
struct LinkArguments {
  FileHandle file;
  DirOpArgs link;

  static void fields(auto& self, auto& wire) { wire(self.file, self.link); }
};

/// `LINK3res`.
struct LinkResults {
  Status status = Status::ok;
  std::optional<Fattr> attributes;
  WccData linkdir_wcc;

  static void fields(auto& self, auto& wire) {
    wire(self.status, self.attributes, self.linkdir_wcc);
  }
};

/// `READDIR3args`.
struct ReaddirArguments {
  FileHandle dir;
  std::uint64_t cookie = 0;
  Verifier cookieverf = 0;
  std::uint32_t maxcount = 0;  ///< Of the encoded results, less their status.

  static void fields(auto& self, auto& wire) {
    wire(self.dir, self.cookie, self.cookieverf, self.maxcount);
  }
};

/// `READDIRPLUS3args`.
struct ReaddirplusArguments {
  FileHandle dir;
  std::uint64_t cookie = 0;
  Verifier cookieverf = 0;
  std::uint32_t dircount = 0;  ///< Of the entries, less attributes and handles.
  std::uint32_t maxcount = 0;  ///< Of the encoded results, less their status.

  static void fields(auto& self, auto& wire) {
    wire(self.dir, self.cookie, self.cookieverf, self.dircount, self.maxcount);
  }
};

/// `entry3`.
struct Entry {
  std::uint64_t fileid = 0;
  std::string name;
  std::uint64_t cookie = 0;

  static void fields(auto& self, auto& wire) {
    wire(self.fileid);
    wire.text(self.name, kMaxName);
    wire(self.cookie);
  }
};

/// `entryplus3`.
struct EntryPlus {
  Entry entry;
  std::optional<Fattr> attributes;
  std::optional<FileHandle> file;

  static void fields(auto& self, auto& wire) { wire(self.entry, self.attributes, self.file); }
};

/// `DIRLIST3res`.
template <typename Item>
struct DirListResults {
  Status status = Status::ok;
  std::optional<Fattr> dir_attributes;
  Verifier cookieverf = 0;
  std::vector<Item> entries;
  bool eof = false;

  static void fields(auto& self, auto& wire) {
    wire(self.status, self.dir_attributes);
    if (self.status == Status::ok) {
      wire(self.cookieverf);
      wire.list(self.entries, kMaxEntries);
      wire(self.eof);
    }
  }
};

using ReaddirResults = DirListResults<Entry>;
using ReaddirplusResults = DirListResults<EntryPlus>;

/// How much of `maxcount` a reply with no entries takes.
inline constexpr std::size_t kEmptyDirListSize = kPostOpAttrSize + 8 + 4 + 4;

/// What one more entry adds to a listing.
inline std::size_t encoded_size(const Entry& entry) {
  return 4 + 8 + 4 + xdr_padded(entry.name.size()) + 8;
}

inline std::size_t encoded_size(const EntryPlus& plus) {
  return encoded_size(plus.entry) + 4 + (plus.attributes ? kFattrSize : 0) + 4 +
         (plus.file ? 4 + xdr_padded(plus.file->bytes().size()) : 0);
}

/// `FSSTAT3res`.
struct FsstatResults {
  Status status = Status::ok;
  std::optional<Fattr> attributes;
  std::uint64_t tbytes = 0;
  std::uint64_t fbytes = 0;
  std::uint64_t abytes = 0;
  std::uint64_t tfiles = 0;
  std::uint64_t ffiles = 0;
  std::uint64_t afiles = 0;
  std::uint32_t invarsec = 0;

  static void fields(auto& self, auto& wire) {
    wire(self.status, self.attributes);
    if (self.status == Status::ok) {
      wire(self.tbytes, self.fbytes, self.abytes, self.tfiles, self.ffiles, self.afiles,
           self.invarsec);
    }
  }
};

/// `FSINFO3res`.
struct FsinfoResults {
  Status status = Status::ok;
  std::optional<Fattr> attributes;
  std::uint32_t rtmax = 0;
  std::uint32_t rtpref = 0;
  std::uint32_t rtmult = 0;
  std::uint32_t wtmax = 0;
  std::uint32_t wtpref = 0;
  std::uint32_t wtmult = 0;
  std::uint32_t dtpref = 0;
  std::uint64_t maxfilesize = 0;
  Time time_delta;
  std::uint32_t properties = 0;

  static void fields(auto& self, auto& wire) {
    wire(self.status, self.attributes);
    if (self.status == Status::ok) {
      wire(self.rtmax, self.rtpref, self.rtmult, self.wtmax, self.wtpref, self.wtmult, self.dtpref,
           self.maxfilesize, self.time_delta, self.properties);
    }
  }
};

/// `PATHCONF3res`.
struct PathconfResults {
  Status status = Status::ok;
  std::optional<Fattr> attributes;
  std::uint32_t linkmax = 0;
  std::uint32_t name_max = 0;
  bool no_trunc = true;
  bool chown_restricted = true;
  bool case_insensitive = false;
  bool case_preserving = true;

  static void fields(auto& self, auto& wire) {
    wire(self.status, self.attributes);
    if (self.status == Status::ok) {
      wire(self.linkmax, self.name_max, self.no_trunc, self.chown_restricted, self.case_insensitive,
           self.case_preserving);
    }
  }
};

/// `COMMIT3res`.
struct CommitResults {
  Status status = Status::ok;
  WccData file_wcc;
  Verifier writeverf = 0;

  static void fields(auto& self, auto& wire) {
    wire(self.status, self.file_wcc);
    if (self.status == Status::ok) {
      wire(self.writeverf);
    }
  }
};

}  // namespace rpcrdma::nfs::v3
