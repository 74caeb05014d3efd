#include "server/exports/pseudo_tree.hpp"

#include <filesystem>

#include "server/vfs/bytes.hpp"

namespace rpcrdma::storage {

PseudoTree::PseudoTree(ExportTable exports, Timestamp made)
    : exports_(std::move(exports)), made_(made), top_(&folder_at("/")) {
  for (const Export& entry : exports_) {
    add(entry, entry.path);
    for (const std::string& alias : entry.aliases) {
      add(entry, alias);
    }
    if (entry.fsids.contains("0")) {
      root_export_ = &entry;
    }
  }
}

PseudoTree::Folder& PseudoTree::folder_at(const std::string& path) {
  const std::uint64_t id = digest(path);
  return folders_.try_emplace(id, Folder{.path = path, .id = id}).first->second;
}

void PseudoTree::add(const Export& entry, const std::string& path) {
  Folder* folder = top_;
  for (const std::filesystem::path& name : std::filesystem::path(path).relative_path()) {
    Folder& child = folder_at(folder->path / name);
    child.parent = folder;
    folder->children.emplace(name, &child);
    folder->beneath.push_back(&entry);
    names_.insert(name);
    folder = &child;
  }
  folder->exported = &entry;
}

const PseudoTree::Folder* PseudoTree::find(std::uint64_t id) const {
  const auto found = folders_.find(id);
  return found == folders_.end() ? nullptr : &found->second;
}

const PseudoTree::Folder* PseudoTree::find(std::string_view path) const {
  const Folder* folder = find(digest(path));
  return folder != nullptr && folder->path == path ? folder : nullptr;
}

Attributes PseudoTree::attributes_of(const Folder& folder) const {
  return {.type = FileType::folder,
          .mode = 0555,
          .links = 2,
          .file_system = top_->id,
          .inode = folder.id,
          .accessed = made_,
          .modified = made_,
          .changed = made_,
          .change = static_cast<std::uint64_t>(made_.seconds) << 32 | made_.nanoseconds};
}

}  // namespace rpcrdma::storage
