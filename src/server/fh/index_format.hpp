#pragma once

// The keys and values of the handle index. A file's are:
//
//     key:   export id (8) | inode (8)
//     value: stamp (8) | born (8) | { directory (8) | name size (1) | name }...
//
// A submount point's key is one byte longer:
//
//     key:   export id (8) | submount id (8) | 'j'
//     value: in a submount (1) | that submount, or 0 (8) | kind (1) | type (1) | size (1) |
//     directory |
//            name

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/fh/handle.hpp"

namespace rpcrdma::storage {

struct Location {
  std::uint64_t directory = 0;  ///< An inode number.
  std::string name;

  bool operator==(const Location&) const = default;
};

struct IndexRecord {
  /// Like a generation number: it differs when the inode number is reused.
  std::uint64_t stamp = 0;
  std::uint64_t btime = 0;          ///< In nanoseconds, or 0 if unknown.
  std::vector<Location> locations;  ///< Where it was last seen, newest first.

  bool operator==(const IndexRecord&) const = default;
};

struct IndexKey {
  ExportId export_id = 0;
  std::uint64_t ino = 0;

  auto operator<=>(const IndexKey&) const = default;
};

/// Where a submount is mounted: a name in a directory of the file system above it.
struct SubmountPoint {
  std::optional<SubmountId> above;  ///< None for the export's own file system.
  FileId directory;
  std::string name;
};

std::string encode(IndexKey key);
std::string submount_point_key(ExportId export_id, SubmountId submount);

std::string encode(const IndexRecord& record);
std::string encode(const SubmountPoint& submount_point);

// None if it is damaged. Values have no checksum, and their names are opened as the daemon, so a
// name that could lead anywhere but one step down counts as damage.
std::optional<IndexRecord> decode_index_record(std::string_view bytes);
std::optional<SubmountPoint> decode_submount_point(std::string_view bytes);

}  // namespace rpcrdma::storage
