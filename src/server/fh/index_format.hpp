#pragma once

// The keys and values of the handle index. A file's are:
//
//     key:   export id (8) | inode (8)
//     value: stamp (8) | born (8) | { directory (8) | name size (1) | name }...
//
// A junction's key is one byte longer:
//
//     key:   export id (8) | branch id (8) | 'j'
//     value: in a branch (1) | that branch, or 0 (8) | kind (1) | type (1) | size (1) | directory |
//            name

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/fh/handle.hpp"

namespace rpcrdma::storage {

struct Place {
  std::uint64_t directory = 0;  ///< An inode number.
  std::string name;

  bool operator==(const Place&) const = default;
};

struct IndexRecord {
  std::uint64_t stamp = 0;    ///< Tells the file from others that have had its inode number.
  std::uint64_t born = 0;     ///< In nanoseconds, or 0 if unknown.
  std::vector<Place> places;  ///< Where it was last seen, newest first.

  bool operator==(const IndexRecord&) const = default;
};

struct IndexKey {
  ExportId export_id = 0;
  std::uint64_t inode = 0;
};

/// Where a file system below an export joins the one above it.
struct Junction {
  std::optional<BranchId> above;  ///< None for the export's own file system.
  FileId directory;
  std::string name;
};

std::string encode(IndexKey key);
std::string junction_key(ExportId export_id, BranchId branch);

std::string encode(const IndexRecord& record);
std::string encode(const Junction& junction);

// None if it is damaged. Values have no checksum, and their names are opened as the daemon, so a
// name that could lead anywhere but one step down counts as damage.
std::optional<IndexRecord> decode_index_record(std::string_view bytes);
std::optional<Junction> decode_junction(std::string_view bytes);

}  // namespace rpcrdma::storage
