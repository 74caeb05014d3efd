#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "nfs/v3/types.hpp"

/// The arguments and results of NFS version 3 (RFC 1813 §3.3). In results, the fields inside the
/// test of `status` travel only on success. The four bulk items are those of RFC 8267 §4.
namespace rpcrdma::nfs::v3 {

struct GetattrResults {
  Status status = Status::ok;
  Attributes attributes;

  static void fields(auto& self, auto& wire) {
    wire(self.status);
    if (self.status == Status::ok) {
      wire(self.attributes);
    }
  }
};

struct SetattrArguments {
  FileHandle file;
  NewAttributes attributes;
  std::optional<Time> guard;  ///< The ctime that the file must still have.

  static void fields(auto& self, auto& wire) { wire(self.file, self.attributes, self.guard); }
};

/// Of SETATTR, about the file; of REMOVE and RMDIR, about the directory.
struct ChangeResults {
  Status status = Status::ok;
  Change change;

  static void fields(auto& self, auto& wire) { wire(self.status, self.change); }
};

struct LookupResults {
  Status status = Status::ok;
  FileHandle file;
  std::optional<Attributes> attributes;
  std::optional<Attributes> directory_attributes;

  static void fields(auto& self, auto& wire) {
    wire(self.status);
    if (self.status == Status::ok) {
      wire(self.file, self.attributes);
    }
    wire(self.directory_attributes);
  }
};

struct AccessArguments {
  FileHandle file;
  std::uint32_t access = 0;

  static void fields(auto& self, auto& wire) { wire(self.file, self.access); }
};

struct AccessResults {
  Status status = Status::ok;
  std::optional<Attributes> attributes;
  std::uint32_t access = 0;

  static void fields(auto& self, auto& wire) {
    wire(self.status, self.attributes);
    if (self.status == Status::ok) {
      wire(self.access);
    }
  }
};

struct ReadlinkResults {
  Status status = Status::ok;
  std::optional<Attributes> attributes;
  Buffer target;

  static void fields(auto& self, auto& wire) {
    wire(self.status, self.attributes);
    if (self.status == Status::ok) {
      wire.bulk(self.target, kMaxPath);
    }
  }
};

/// Of READ and COMMIT.
struct RangeArguments {
  FileHandle file;
  std::uint64_t offset = 0;
  std::uint32_t count = 0;

  static void fields(auto& self, auto& wire) { wire(self.file, self.offset, self.count); }
};

struct ReadResults {
  Status status = Status::ok;
  std::optional<Attributes> attributes;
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

struct WriteArguments {
  FileHandle file;
  std::uint64_t offset = 0;
  std::uint32_t count = 0;  ///< A peer's may disagree with `data`.
  Stability stability = Stability::unstable;
  Buffer data;

  static void fields(auto& self, auto& wire) {
    wire(self.file, self.offset, self.count, self.stability);
    wire.bulk(self.data, kMaxData);
  }
};

struct WriteResults {
  Status status = Status::ok;
  Change change;
  std::uint32_t count = 0;
  Stability stability = Stability::unstable;
  Verifier verifier = 0;

  static void fields(auto& self, auto& wire) {
    wire(self.status, self.change);
    if (self.status == Status::ok) {
      wire(self.count, self.stability, self.verifier);
    }
  }
};

struct CreateArguments {
  Place place;
  CreateMode mode = CreateMode::unchecked;
  NewAttributes attributes;  ///< Unless `exclusive`.
  Verifier verifier = 0;     ///< With `exclusive` only.

  static void fields(auto& self, auto& wire) {
    wire(self.place, self.mode);
    if (self.mode == CreateMode::exclusive) {
      wire(self.verifier);
    } else {
      wire(self.attributes);
    }
  }
};

/// Of CREATE, MKDIR, SYMLINK and MKNOD.
struct CreateResults {
  Status status = Status::ok;
  std::optional<FileHandle> file;
  std::optional<Attributes> attributes;
  Change directory_change;

  static void fields(auto& self, auto& wire) {
    wire(self.status);
    if (self.status == Status::ok) {
      wire(self.file, self.attributes);
    }
    wire(self.directory_change);
  }
};

struct MkdirArguments {
  Place place;
  NewAttributes attributes;

  static void fields(auto& self, auto& wire) { wire(self.place, self.attributes); }
};

struct SymlinkArguments {
  Place place;
  NewAttributes attributes;
  Buffer target;

  static void fields(auto& self, auto& wire) {
    wire(self.place, self.attributes);
    wire.bulk(self.target, kMaxPath);
  }
};

struct MknodArguments {
  Place place;
  FileType type = FileType::fifo;
  NewAttributes attributes;  ///< For devices, sockets and FIFOs.
  Device device;             ///< For devices.

  static void fields(auto& self, auto& wire) {
    wire(self.place, self.type);
    if (self.type == FileType::block || self.type == FileType::character) {
      wire(self.attributes, self.device);
    } else if (self.type == FileType::socket || self.type == FileType::fifo) {
      wire(self.attributes);
    }
  }
};

struct RenameArguments {
  Place from;
  Place to;

  static void fields(auto& self, auto& wire) { wire(self.from, self.to); }
};

struct RenameResults {
  Status status = Status::ok;
  Change from_change;
  Change to_change;

  static void fields(auto& self, auto& wire) {
    wire(self.status, self.from_change, self.to_change);
  }
};

struct LinkArguments {
  FileHandle file;
  Place place;

  static void fields(auto& self, auto& wire) { wire(self.file, self.place); }
};

struct LinkResults {
  Status status = Status::ok;
  std::optional<Attributes> attributes;
  Change directory_change;

  static void fields(auto& self, auto& wire) {
    wire(self.status, self.attributes, self.directory_change);
  }
};

struct ReaddirArguments {
  FileHandle directory;
  std::uint64_t cookie = 0;
  Verifier verifier = 0;
  std::uint32_t max_size = 0;  ///< Of the encoded results, less their status.

  static void fields(auto& self, auto& wire) {
    wire(self.directory, self.cookie, self.verifier, self.max_size);
  }
};

struct ReaddirplusArguments {
  FileHandle directory;
  std::uint64_t cookie = 0;
  Verifier verifier = 0;
  std::uint32_t max_names_size = 0;  ///< Of the entries, less attributes and handles.
  std::uint32_t max_size = 0;        ///< Of the encoded results, less their status.

  static void fields(auto& self, auto& wire) {
    wire(self.directory, self.cookie, self.verifier, self.max_names_size, self.max_size);
  }
};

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

struct EntryPlus {
  Entry entry;
  std::optional<Attributes> attributes;
  std::optional<FileHandle> file;

  static void fields(auto& self, auto& wire) { wire(self.entry, self.attributes, self.file); }
};

template <typename Item>
struct Listing {
  Status status = Status::ok;
  std::optional<Attributes> directory_attributes;
  Verifier verifier = 0;
  std::vector<Item> entries;
  bool eof = false;

  static void fields(auto& self, auto& wire) {
    wire(self.status, self.directory_attributes);
    if (self.status == Status::ok) {
      wire(self.verifier);
      wire.list(self.entries, kMaxEntries);
      wire(self.eof);
    }
  }
};

using ReaddirResults = Listing<Entry>;
using ReaddirplusResults = Listing<EntryPlus>;

/// What a listing with no entries takes of `max_size`.
inline constexpr std::size_t kEmptyListingSize = kOptionalAttributesSize + 8 + 4 + 4;

/// What one more entry adds to a listing.
inline std::size_t encoded_size(const Entry& entry) {
  return 4 + 8 + 4 + xdr_padded(entry.name.size()) + 8;
}

inline std::size_t encoded_size(const EntryPlus& plus) {
  return encoded_size(plus.entry) + 4 + (plus.attributes ? kAttributesSize : 0) + 4 +
         (plus.file ? 4 + xdr_padded(plus.file->bytes().size()) : 0);
}

struct FsstatResults {
  Status status = Status::ok;
  std::optional<Attributes> attributes;
  std::uint64_t total_bytes = 0;
  std::uint64_t free_bytes = 0;
  std::uint64_t available_bytes = 0;
  std::uint64_t total_files = 0;
  std::uint64_t free_files = 0;
  std::uint64_t available_files = 0;
  std::uint32_t unchanging_seconds = 0;

  static void fields(auto& self, auto& wire) {
    wire(self.status, self.attributes);
    if (self.status == Status::ok) {
      wire(self.total_bytes, self.free_bytes, self.available_bytes, self.total_files,
           self.free_files, self.available_files, self.unchanging_seconds);
    }
  }
};

struct FsinfoResults {
  Status status = Status::ok;
  std::optional<Attributes> attributes;
  std::uint32_t read_max = 0;
  std::uint32_t read_preferred = 0;
  std::uint32_t read_multiple = 0;
  std::uint32_t write_max = 0;
  std::uint32_t write_preferred = 0;
  std::uint32_t write_multiple = 0;
  std::uint32_t readdir_preferred = 0;
  std::uint64_t max_file_size = 0;
  Time time_resolution;
  std::uint32_t properties = 0;

  static void fields(auto& self, auto& wire) {
    wire(self.status, self.attributes);
    if (self.status == Status::ok) {
      wire(self.read_max, self.read_preferred, self.read_multiple, self.write_max,
           self.write_preferred, self.write_multiple, self.readdir_preferred, self.max_file_size,
           self.time_resolution, self.properties);
    }
  }
};

struct PathconfResults {
  Status status = Status::ok;
  std::optional<Attributes> attributes;
  std::uint32_t max_links = 0;
  std::uint32_t max_name = 0;
  bool refuses_long_names = true;
  bool chown_restricted = true;
  bool case_insensitive = false;
  bool case_preserving = true;

  static void fields(auto& self, auto& wire) {
    wire(self.status, self.attributes);
    if (self.status == Status::ok) {
      wire(self.max_links, self.max_name, self.refuses_long_names, self.chown_restricted,
           self.case_insensitive, self.case_preserving);
    }
  }
};

struct CommitResults {
  Status status = Status::ok;
  Change change;
  Verifier verifier = 0;

  static void fields(auto& self, auto& wire) {
    wire(self.status, self.change);
    if (self.status == Status::ok) {
      wire(self.verifier);
    }
  }
};

}  // namespace rpcrdma::nfs::v3
