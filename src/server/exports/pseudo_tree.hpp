#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "server/exports/table/exports.hpp"
#include "server/vfs/files.hpp"

namespace rpcrdma::storage {

/// The paths of a table's exports, as a tree of directories from `/`. It is made from their text
/// alone, so it shows nothing else of the server. It never changes, so any thread may read it.
class PseudoTree {
 public:
  struct Directory {
    std::string path;
    std::uint64_t id = 0;  ///< A digest of the path. Handles hold it.
    const Directory* parent = nullptr;
    std::map<std::string, const Directory*, std::less<>> children;
    const ExportEntry* exported = nullptr;    ///< The export that has this very path.
    std::vector<const ExportEntry*> beneath;  ///< The exports further down.
  };

  PseudoTree(ExportTable exports, Timestamp made);
  PseudoTree(const PseudoTree&) = delete;
  PseudoTree& operator=(const PseudoTree&) = delete;

  const Directory& top() const noexcept { return *top_; }

  /// Null if there is none.
  const Directory* find(std::uint64_t id) const;
  const Directory* find(std::string_view path) const;

  /// The export with `fsid=0`, or null.
  const ExportEntry* root_export() const noexcept { return root_export_; }

  /// Whether some directory has this name. A lookup of any other name in a real directory can skip
  /// the tree.
  bool has_name(std::string_view name) const { return names_.contains(name); }

  FileStat attributes_of(const Directory& directory) const;

 private:
  void add(const ExportEntry& entry, const std::string& path);
  Directory& directory_at(const std::string& path);

  const ExportTable exports_;
  const Timestamp made_;
  std::map<std::uint64_t, Directory> directories_;
  std::set<std::string, std::less<>> names_;
  Directory* top_;
  const ExportEntry* root_export_ = nullptr;
};

}  // namespace rpcrdma::storage
