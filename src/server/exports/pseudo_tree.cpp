#include "server/exports/pseudo_tree.hpp"

#include <filesystem>

#include "server/vfs/bytes.hpp"

namespace rpcrdma::storage {

PseudoTree::PseudoTree(ExportTable exports, Timestamp made)
    : exports_(std::move(exports)), made_(made), top_(&directory_at("/")) {
  for (const ExportEntry& entry : exports_) {
    add(entry, entry.path);
    for (const std::string& alias : entry.aliases) {
      add(entry, alias);
    }
    if (entry.fsids.contains("0")) {
      root_export_ = &entry;
    }
  }
}

PseudoTree::Directory& PseudoTree::directory_at(const std::string& path) {
  const std::uint64_t id = digest(path);
  return directories_.try_emplace(id, Directory{.path = path, .id = id}).first->second;
}

void PseudoTree::add(const ExportEntry& entry, const std::string& path) {
  Directory* directory = top_;
  for (const std::filesystem::path& name : std::filesystem::path(path).relative_path()) {
    Directory& child = directory_at(directory->path / name);
    child.parent = directory;
    directory->children.emplace(name, &child);
    directory->beneath.push_back(&entry);
    names_.insert(name);
    directory = &child;
  }
  directory->exported = &entry;
}

const PseudoTree::Directory* PseudoTree::find(std::uint64_t id) const {
  const auto found = directories_.find(id);
  return found == directories_.end() ? nullptr : &found->second;
}

const PseudoTree::Directory* PseudoTree::find(std::string_view path) const {
  const Directory* directory = find(digest(path));
  return directory != nullptr && directory->path == path ? directory : nullptr;
}

FileStat PseudoTree::attributes_of(const Directory& directory) const {
  return {.type = FileType::directory,
          .mode = 0555,
          .nlink = 2,
          .file_system = top_->id,
          .ino = directory.id,
          .atime = made_,
          .mtime = made_,
          .ctime = made_,
          .change = static_cast<std::uint64_t>(made_.seconds) << 32 | made_.nanoseconds};
}

}  // namespace rpcrdma::storage
