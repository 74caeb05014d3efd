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

NameSpace::NameSpace(FileStore& store, const Caller& caller)
    : store_(store), state_(*store.state_), caller_(caller) {}

const PseudoTree& NameSpace::tree() const {
  if (!tree_) {
    const std::lock_guard lock(state_.tree_mutex);
    tree_ = state_.tree;
  }
  return *tree_;
}

/// Which export a step will meet is known only here, too late for a Route's question.
Outcome<const ClientRule*> NameSpace::rule_of(const Export* entry) {
  if (entry == nullptr) {
    return nullptr;
  }
  // Each round settles one rule.
  for (std::size_t round = 0;; ++round) {
    Inquiry inquiry(state_.names);
    const ClientRule* rule = entry->rule_for(caller_.peer, inquiry);
    if (!inquiry.to_learn() || round == entry->rules.size()) {
      return inquiry.unanswered() ? Outcome<const ClientRule*>(Errno{EAGAIN}) : rule;
    }
    state_.names.learn(*inquiry.to_learn());
  }
}

Outcome<bool> NameSpace::lists_caller(const Export* entry) {
  const auto rule = rule_of(entry);
  return rule ? Outcome<bool>(*rule != nullptr) : rule.error();
}

Outcome<bool> NameSpace::is_root_for_caller(const Export* entry) {
  const auto rule = rule_of(entry == tree().root_export() ? entry : nullptr);
  return rule ? Outcome<bool>(*rule != nullptr && entry->fsid_for(**rule) == "0") : rule.error();
}

Outcome<bool> NameSpace::leads_to_export(const Directory& directory) {
  // A caller that some export is known to list need not wait for the names that others ask about.
  const auto known_to_list = [&](const Export* entry) {
    Inquiry inquiry(state_.names);
    return entry->rule_for(caller_.peer, inquiry) != nullptr && !inquiry.to_learn();
  };
  if (std::ranges::any_of(directory.beneath, known_to_list)) {
    return true;
  }
  Outcome<bool> verdict = false;
  for (const Export* entry : directory.beneath) {
    const Outcome<bool> listed = lists_caller(entry);
    if (listed && *listed) {
      return true;
    }
    verdict = listed ? verdict : listed;
  }
  return verdict;
}

Outcome<const NameSpace::Directory*> NameSpace::find_pseudo(HandleView handle) const {
  const auto contents = state_.codec.decode(handle);
  if (!contents) {
    return contents.error();
  }
  const Directory* directory = tree().find(read_u64(contents->file.bytes));
  return directory != nullptr ? Outcome<const Directory*>(directory) : Errno{ESTALE};
}

Outcome<const NameSpace::Directory*> NameSpace::reach_pseudo(HandleView handle) {
  const auto directory = find_pseudo(handle);
  const auto allowed = directory ? leads_to_export(**directory) : directory.error();
  if (!allowed) {
    return allowed.error();
  }
  return *allowed ? directory : Errno{EACCES};
}

File NameSpace::pseudo_file(const Directory& directory) const {
  FileId id{.kind = HandleKind::pseudo};
  append_u64(id.bytes, directory.id);
  return {state_.codec.encode(0, id), tree().attributes_of(directory)};
}

Outcome<File> NameSpace::mount(std::string_view path) {
  auto handle = store_.mount(caller_, path);
  const auto target = handle ? state_.reach(caller_.host(), *handle, Intent::look) : handle.error();
  if (!target) {
    return target.error();
  }
  return File{std::move(*handle), target->volume.seen(target->node)};
}

/// None if the caller has no business there.
Outcome<std::optional<File>> NameSpace::arrive_at(const Directory& directory) {
  const auto exported = lists_caller(directory.exported);
  const auto allowed = exported && !*exported ? leads_to_export(directory) : exported;
  if (!allowed) {
    return allowed.error();
  }
  if (!*allowed) {
    return std::optional<File>();
  }
  auto file = *exported ? mount(directory.path) : pseudo_file(directory);
  return file ? Outcome<std::optional<File>>(std::move(*file)) : file.error();
}

/// Logs why the caller cannot go to `path`, in the words that a MOUNT would get.
Outcome<File> NameSpace::refuse(std::string_view path) {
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

Outcome<File> NameSpace::root() {
  const Export* entry = tree().root_export();
  const auto is_root = is_root_for_caller(entry);
  if (is_root && *is_root) {
    return mount(entry->path);
  }
  auto top = is_root ? arrive_at(tree().top()) : is_root.error();
  if (!top) {
    return top.error();
  }
  return *top ? std::move(**top) : refuse("/");
}

/// A caller that the export refuses may still be led past it, to one further down.
Route NameSpace::route_into(std::string_view path) const {
  const Route route = store_.route_mount(caller_, path);
  return {route.lane != 0 ? route.lane : kPseudoLane, route.question};
}

Route NameSpace::route_to_root() const {
  const Export* entry =
      tree().root_export() != nullptr ? tree().root_export() : tree().top().exported;
  return entry != nullptr ? route_into(entry->path) : Route{.lane = kPseudoLane};
}

Route NameSpace::route_down(HandleView directory, std::string_view name) const {
  if (const auto pseudo = is_pseudo(directory) ? find_pseudo(directory) : Errno{}) {
    const auto child = (*pseudo)->children.find(name);
    if (child != (*pseudo)->children.end() && child->second->exported != nullptr) {
      return route_into(child->second->path);
    }
  }
  return store_.route(caller_, directory);
}

/// Where a name in a real directory leads, if that is into another export, or towards one across a
/// file system that the caller may not enter.
Outcome<std::optional<File>> NameSpace::leave_export(HandleView directory, std::string_view name) {
  const auto target =
      tree().has_name(name) ? state_.reach_directory(caller_, directory, Intent::look) : Errno{};
  const Directory* next = target ? tree().find(path_in(target->node.path(), name)) : nullptr;
  if (next == nullptr) {
    return std::optional<File>();
  }
  const auto node = act_as(target->who, [&] { return target->node.child(std::string(name)); });
  if (!node && node.error().number == EXDEV && !target->options.crossmnt) {
    return arrive_at(*next);
  }
  const bool is_directory = node ? node->is_directory() : node.error().number == EXDEV;
  const auto exported = is_directory ? lists_caller(next->exported) : false;
  if (!exported) {
    return exported.error();
  }
  return *exported ? arrive_at(*next) : std::optional<File>();
}

Outcome<File> NameSpace::step_down(HandleView directory, std::string_view name) {
  const auto pseudo = is_pseudo(directory) ? reach_pseudo(directory) : nullptr;
  if (!pseudo) {
    return pseudo.error();
  }
  if (const Directory* from = *pseudo) {
    const auto child = from->children.find(name);
    auto next = child != from->children.end() ? arrive_at(*child->second) : std::optional<File>();
    if (!next) {
      return next.error();
    }
    return *next ? std::move(**next) : refuse(path_in(from->path, name));
  }
  if (auto outside = leave_export(directory, name); !outside || *outside) {
    return outside ? Outcome<File>(std::move(**outside)) : outside.error();
  }
  auto found = store_.lookup(caller_, directory, name);
  if (!found || !found->file) {
    return found ? Errno{ENOENT} : found.error();
  }
  return std::move(*found->file);
}

/// A real directory if an export further up gives it to the caller.
Outcome<File> NameSpace::parent_of(const Directory& directory) {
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

Outcome<File> NameSpace::step_up(HandleView directory) {
  if (is_pseudo(directory)) {
    const auto pseudo = reach_pseudo(directory);
    return pseudo ? parent_of(**pseudo) : pseudo.error();
  }
  const auto target = state_.reach_directory(caller_, directory, Intent::look);
  if (!target) {
    return target.error();
  }
  if (!target->branch && target->node.same_file(target->volume.root())) {
    const Directory* place = tree().find(target->volume.entry().path);
    return place != nullptr ? parent_of(*place) : Errno{ENOENT};
  }
  auto found = store_.lookup(caller_, directory, "..");
  if (!found || !found->file) {
    return found ? Errno{ESTALE} : found.error();
  }
  return std::move(*found->file);
}

Outcome<Listing> NameSpace::list_pseudo(const Directory& directory, std::uint64_t cookie,
                                        const Function<bool(std::string_view)>& take) {
  std::map<std::uint64_t, ListedName> in_order;
  for (const auto& [name, child] : directory.children) {
    in_order[cookie_of(*child)] = {name, child->id, cookie_of(*child)};
  }
  Listing listing{.directory = tree().attributes_of(directory)};
  for (auto next = in_order.upper_bound(cookie); next != in_order.end(); ++next) {
    const Directory& child = *tree().find(next->second.inode);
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

Outcome<Listing> NameSpace::list(HandleView directory, std::uint64_t cookie, ListDetail detail,
                                 const Function<bool(std::string_view)>& take) {
  const auto pseudo = is_pseudo(directory) ? reach_pseudo(directory) : nullptr;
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
      auto file = step_down(directory, entry.name);
      entry.failure = file ? Errno{} : file.error();
      entry.file = file ? std::optional(std::move(*file)) : std::nullopt;
    }
  }
  return listing;
}

Outcome<Attributes> NameSpace::attributes(HandleView file) {
  if (!is_pseudo(file)) {
    return store_.attributes(caller_, file);
  }
  const auto directory = reach_pseudo(file);
  return directory ? Outcome<Attributes>(tree().attributes_of(**directory)) : directory.error();
}

Outcome<Permissions> NameSpace::permissions(HandleView file) {
  if (!is_pseudo(file)) {
    return store_.permissions(caller_, file);
  }
  const auto found = attributes(file);
  if (!found) {
    return found.error();
  }
  return Permissions{.attributes = *found, .read = true, .execute = true};
}

Outcome<FileSystemFacts> NameSpace::file_system(HandleView file) {
  if (!is_pseudo(file)) {
    return store_.file_system(caller_, file);
  }
  const auto found = attributes(file);
  if (!found) {
    return found.error();
  }
  return FileSystemFacts{.attributes = *found,
                         .max_name_size = kMaxNameSize,
                         .max_links = 1,
                         .max_file_size = kMaxOffset};
}

}  // namespace rpcrdma::storage
