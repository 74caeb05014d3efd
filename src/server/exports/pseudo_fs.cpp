#include "server/exports/pseudo_fs.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "server/vfs/bytes.hpp"
#include "server/vfs/identity.hpp"
#include "server/vfs/store_state.hpp"

namespace rpcrdma::storage {
namespace {

std::string path_in(const std::filesystem::path& directory, std::string_view name) {
  return directory / name;
}

/// Never 0, which is the start, and the same whatever a reload adds or removes.
std::uint64_t cookie_of(const PseudoTree::Directory& directory) {
  return directory.id >> 2 | 1ULL << 62;
}

}  // namespace

PseudoFs::PseudoFs(FileStore& store, const NfsCaller& caller)
    : store_(store), state_(*store.state_), caller_(caller) {}

const PseudoTree& PseudoFs::tree() const {
  if (!tree_) {
    const std::lock_guard lock(state_.tree_mutex);
    tree_ = state_.tree;
  }
  return *tree_;
}

/// It may wait for the name service: which export a lookup meets is known only here, too late for a
/// QueueSelection's query.
ErrnoOr<const ClientRule*> PseudoFs::rule_of(const ExportEntry* entry) {
  if (entry == nullptr) {
    return nullptr;
  }
  // Each round resolves the query of one rule.
  for (std::size_t round = 0;; ++round) {
    NssLookups lookups(state_.nss_cache);
    const ClientRule* rule = entry->rule_for(caller_.peer, lookups);
    if (!lookups.query_to_resolve() || round == entry->rules.size()) {
      return lookups.unanswered() ? ErrnoOr<const ClientRule*>(Errno{EAGAIN}) : rule;
    }
    state_.nss_cache.resolve_query(*lookups.query_to_resolve());
  }
}

ErrnoOr<bool> PseudoFs::lists_caller(const ExportEntry* entry) {
  const auto rule = rule_of(entry);
  return rule ? ErrnoOr<bool>(*rule != nullptr) : rule.error();
}

ErrnoOr<bool> PseudoFs::is_root_for_caller(const ExportEntry* entry) {
  const auto rule = rule_of(entry == tree().root_export() ? entry : nullptr);
  return rule ? ErrnoOr<bool>(*rule != nullptr && entry->fsid_for(**rule) == "0") : rule.error();
}

ErrnoOr<bool> PseudoFs::leads_to_export(const Directory& directory) {
  // A caller that some export is known to list need not wait for the names that others ask about.
  const auto known_to_list = [&](const ExportEntry* entry) {
    NssLookups lookups(state_.nss_cache);
    return entry->rule_for(caller_.peer, lookups) != nullptr && !lookups.query_to_resolve();
  };
  if (std::ranges::any_of(directory.beneath, known_to_list)) {
    return true;
  }
  ErrnoOr<bool> verdict = false;
  for (const ExportEntry* entry : directory.beneath) {
    const ErrnoOr<bool> listed = lists_caller(entry);
    if (listed && *listed) {
      return true;
    }
    verdict = listed ? verdict : listed;
  }
  return verdict;
}

ErrnoOr<const PseudoFs::Directory*> PseudoFs::find_pseudo(HandleView handle) const {
  const auto contents = state_.codec.decode(handle);
  if (!contents) {
    return contents.error();
  }
  const Directory* directory = tree().find(read_u64(contents->file.bytes));
  return directory != nullptr ? ErrnoOr<const Directory*>(directory) : Errno{ESTALE};
}

ErrnoOr<const PseudoFs::Directory*> PseudoFs::verify_pseudo(HandleView handle) {
  const auto directory = find_pseudo(handle);
  const auto allowed = directory ? leads_to_export(**directory) : directory.error();
  if (!allowed) {
    return allowed.error();
  }
  return *allowed ? directory : Errno{EACCES};
}

File PseudoFs::pseudo_file(const Directory& directory) const {
  FileId id{.kind = HandleKind::pseudo};
  append_u64(id.bytes, directory.id);
  return {state_.codec.encode(0, id), tree().attributes_of(directory)};
}

ErrnoOr<File> PseudoFs::mount(std::string_view path) {
  auto handle = store_.mount(caller_, path);
  const auto target =
      handle ? state_.verify_handle(caller_.host(), *handle, Intent::read) : handle.error();
  if (!target) {
    return target.error();
  }
  return File{std::move(*handle), target->exp.seen(target->inode)};
}

/// Returns nullopt if nothing at or below the directory is exported to the caller.
ErrnoOr<std::optional<File>> PseudoFs::enter(const Directory& directory) {
  const auto exported = lists_caller(directory.exported);
  const auto allowed = exported && !*exported ? leads_to_export(directory) : exported;
  if (!allowed) {
    return allowed.error();
  }
  if (!*allowed) {
    return std::optional<File>();
  }
  auto file = *exported ? mount(directory.path) : pseudo_file(directory);
  return file ? ErrnoOr<std::optional<File>>(std::move(*file)) : file.error();
}

/// Logs why the caller cannot go to `path`, in the words that a MOUNT would get.
ErrnoOr<File> PseudoFs::refuse(std::string_view path) {
  const Directory* directory = tree().find(path);
  if (directory == nullptr) {
    state_.refusals.write(
        caller_.peer, "not_exported",
        fmt::format("{} is not in any export; correct the path, or export it", path));
    return Errno{ENOENT};
  }
  state_.refusals.write(caller_.peer, "not_listed",
                        fmt::format("nothing at or below {} is exported to it; add {} to the "
                                    "clients of an export",
                                    path, caller_.peer.host()));
  return Errno{EACCES};
}

ErrnoOr<File> PseudoFs::root() {
  const ExportEntry* entry = tree().root_export();
  const auto is_root = is_root_for_caller(entry);
  if (is_root && *is_root) {
    return mount(entry->path);
  }
  auto top = is_root ? enter(tree().top()) : is_root.error();
  if (!top) {
    return top.error();
  }
  return *top ? std::move(**top) : refuse("/");
}

/// A caller that this export refuses may still pass through it to an export further down.
QueueSelection PseudoFs::select_export_queue(std::string_view path) const {
  const QueueSelection selection = store_.select_mount_queue(caller_, path);
  return {selection.queue_id != 0 ? selection.queue_id : kPseudoFsQueue, selection.query};
}

QueueSelection PseudoFs::select_root_queue() const {
  const ExportEntry* entry =
      tree().root_export() != nullptr ? tree().root_export() : tree().top().exported;
  return entry != nullptr ? select_export_queue(entry->path)
                          : QueueSelection{.queue_id = kPseudoFsQueue};
}

QueueSelection PseudoFs::select_lookup_queue(HandleView directory, std::string_view name) const {
  if (const auto pseudo = is_pseudo(directory) ? find_pseudo(directory) : Errno{}) {
    const auto child = (*pseudo)->children.find(name);
    if (child != (*pseudo)->children.end() && child->second->exported != nullptr) {
      return select_export_queue(child->second->path);
    }
  }
  return store_.select_queue(caller_, directory);
}

/// Resolves a name in a real directory if it leads into another export, or towards one across a
/// file system that the caller may not enter. Otherwise returns nullopt.
ErrnoOr<std::optional<File>> PseudoFs::leave_export(HandleView directory, std::string_view name) {
  const auto target =
      tree().has_name(name) ? state_.verify_directory(caller_, directory, Intent::read) : Errno{};
  const Directory* next = target ? tree().find(path_in(target->inode.path(), name)) : nullptr;
  if (next == nullptr) {
    return std::optional<File>();
  }
  const auto inode = act_as(target->who, [&] { return target->inode.child(std::string(name)); });
  if (!inode && inode.error().number == EXDEV && !target->options.crossmnt) {
    return enter(*next);
  }
  const bool is_directory = inode ? inode->is_directory() : inode.error().number == EXDEV;
  const auto exported = is_directory ? lists_caller(next->exported) : false;
  if (!exported) {
    return exported.error();
  }
  return *exported ? enter(*next) : std::optional<File>();
}

ErrnoOr<File> PseudoFs::lookup(HandleView directory, std::string_view name) {
  const auto pseudo = is_pseudo(directory) ? verify_pseudo(directory) : nullptr;
  if (!pseudo) {
    return pseudo.error();
  }
  if (const Directory* from = *pseudo) {
    const auto child = from->children.find(name);
    auto next = child != from->children.end() ? enter(*child->second) : std::optional<File>();
    if (!next) {
      return next.error();
    }
    return *next ? std::move(**next) : refuse(path_in(from->path, name));
  }
  if (auto outside = leave_export(directory, name); !outside || *outside) {
    return outside ? ErrnoOr<File>(std::move(**outside)) : outside.error();
  }
  auto found = store_.lookup(caller_, directory, name);
  if (!found || !found->file) {
    return found ? Errno{ENOENT} : found.error();
  }
  return std::move(*found->file);
}

/// The parent is a real directory if an export further up gives the caller access to it, and
/// otherwise a pseudo directory.
ErrnoOr<File> PseudoFs::parent_of(const Directory& directory) {
  const auto is_root = is_root_for_caller(directory.exported);
  if (!is_root || *is_root || directory.parent == nullptr) {
    return is_root ? Errno{ENOENT} : is_root.error();
  }
  for (const Directory* above = directory.parent; above != nullptr; above = above->parent) {
    const auto listed = lists_caller(above->exported);
    if (!listed) {
      return listed.error();
    }
    if (*listed) {
      if (auto real = mount(directory.parent->path); real || real.error().number != EACCES) {
        return real;
      }
      break;
    }
  }
  return pseudo_file(*directory.parent);
}

ErrnoOr<File> PseudoFs::lookup_parent(HandleView directory) {
  if (is_pseudo(directory)) {
    const auto pseudo = verify_pseudo(directory);
    return pseudo ? parent_of(**pseudo) : pseudo.error();
  }
  const auto target = state_.verify_directory(caller_, directory, Intent::read);
  if (!target) {
    return target.error();
  }
  if (!target->submount && target->inode.same_file(target->exp.root())) {
    const Directory* place = tree().find(target->exp.entry().path);
    return place != nullptr ? parent_of(*place) : Errno{ENOENT};
  }
  auto found = store_.lookup(caller_, directory, "..");
  if (!found || !found->file) {
    return found ? Errno{ESTALE} : found.error();
  }
  return std::move(*found->file);
}

ErrnoOr<DirectoryPage> PseudoFs::list_pseudo(const Directory& directory, std::uint64_t cookie,
                                             const Function<bool(std::string_view)>& take) {
  std::map<std::uint64_t, ListedName> in_order;
  for (const auto& [name, child] : directory.children) {
    in_order[cookie_of(*child)] = {name, child->id, cookie_of(*child)};
  }
  DirectoryPage listing{.directory = tree().attributes_of(directory)};
  for (auto next = in_order.upper_bound(cookie); next != in_order.end(); ++next) {
    const Directory& child = *tree().find(next->second.ino);
    const auto exported = lists_caller(child.exported);
    const auto shown = exported && !*exported ? leads_to_export(child) : exported;
    if (!shown) {
      return shown.error();
    }
    if (*shown && !take(next->second.name)) {
      return listing;
    }
    if (*shown) {
      listing.names.push_back(std::move(next->second));
    }
  }
  listing.at_end = true;
  return listing;
}

ErrnoOr<DirectoryPage> PseudoFs::list(HandleView directory, std::uint64_t cookie, ListDetail detail,
                                      const Function<bool(std::string_view)>& take) {
  const auto pseudo = is_pseudo(directory) ? verify_pseudo(directory) : nullptr;
  if (!pseudo) {
    return pseudo.error();
  }
  const auto take_all_but_dots = [&](std::string_view name) {
    return is_dot_or_dot_dot(name) || take(name);
  };
  auto listing = *pseudo != nullptr
                     ? list_pseudo(**pseudo, cookie, take)
                     : store_.list(caller_, directory, cookie, detail, take_all_but_dots);
  if (!listing) {
    return listing;
  }
  std::erase_if(listing->names, [](const ListedName& it) { return is_dot_or_dot_dot(it.name); });
  for (ListedName& entry : listing->names) {
    if (detail == ListDetail::files && (!entry.file || tree().has_name(entry.name))) {
      auto file = lookup(directory, entry.name);
      entry.failure = file ? Errno{} : file.error();
      entry.file = file ? std::optional(std::move(*file)) : std::nullopt;
    }
  }
  return listing;
}

ErrnoOr<FileStat> PseudoFs::attributes(HandleView file) {
  if (!is_pseudo(file)) {
    return store_.attributes(caller_, file);
  }
  const auto directory = verify_pseudo(file);
  return directory ? ErrnoOr<FileStat>(tree().attributes_of(**directory)) : directory.error();
}

ErrnoOr<Permissions> PseudoFs::permissions(HandleView file) {
  if (!is_pseudo(file)) {
    return store_.permissions(caller_, file);
  }
  const auto found = attributes(file);
  if (!found) {
    return found.error();
  }
  return Permissions{.attributes = *found, .read = true, .execute = true};
}

ErrnoOr<FileSystemInfo> PseudoFs::file_system_info(HandleView file) {
  if (!is_pseudo(file)) {
    return store_.file_system_info(caller_, file);
  }
  const auto found = attributes(file);
  if (!found) {
    return found.error();
  }
  return FileSystemInfo{.attributes = *found,
                        .max_name_size = kMaxNameSize,
                        .max_links = 1,
                        .max_file_size = kMaxOffset};
}

}  // namespace rpcrdma::storage
