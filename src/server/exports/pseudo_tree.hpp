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

/// The paths of a table's exports, as a tree of folders from `/`. It is made from their text alone,
/// so it shows nothing else of the server. It never changes, so any thread may read it.
class PseudoTree {
 public:
  struct Folder {
    std::string path;
    std::uint64_t id = 0;  ///< A digest of the path. Handles hold it.
    const Folder* parent = nullptr;
    std::map<std::string, const Folder*, std::less<>> children;
    const Export* exported = nullptr;    ///< The export that has this very path.
    std::vector<const Export*> beneath;  ///< Those further down.
  };

  PseudoTree(ExportTable exports, Timestamp made);
  PseudoTree(const PseudoTree&) = delete;
  PseudoTree& operator=(const PseudoTree&) = delete;

  const Folder& top() const noexcept { return *top_; }

  /// Null if there is none.
  const Folder* find(std::uint64_t id) const;
  const Folder* find(std::string_view path) const;

  /// The export with `fsid=0`, or null.
  const Export* root_export() const noexcept { return root_export_; }

  /// Whether some folder has this name. For all other names, a real folder need not look here.
  bool has_name(std::string_view name) const { return names_.contains(name); }

  Attributes attributes_of(const Folder& folder) const;

 private:
  void add(const Export& entry, const std::string& path);
  Folder& folder_at(const std::string& path);

  const ExportTable exports_;
  const Timestamp made_;
  std::map<std::uint64_t, Folder> folders_;
  std::set<std::string, std::less<>> names_;
  Folder* top_;
  const Export* root_export_ = nullptr;
};

}  // namespace rpcrdma::storage
