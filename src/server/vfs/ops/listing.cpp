// Finding names in directories.

#include "server/vfs/identity.hpp"
#include "server/vfs/store_state.hpp"

namespace rpcrdma::storage {
namespace {

/// The root of an export is its own parent. That of a branch is in another volume.
bool leaves_volume(const Target& directory, std::string_view name) {
  return name == ".." && directory.node.same_file(directory.volume.root());
}

Outcome<Node> open_name(const Target& directory, const std::string& name) {
  return directory.node.child(leaves_volume(directory, name) ? "." : name);
}

/// `node` is what opening the name as the caller gave.
Outcome<File> identify_name(FileStore::State& state, const Caller& caller, const Target& directory,
                            const std::string& name, const Outcome<Node>& node) {
  if (!node) {
    return node.error().number == EXDEV && name != ".." ? state.cross_down(caller, directory, name)
                                                        : node.error();
  }
  if (directory.branch && leaves_volume(directory, name)) {
    return state.cross_up(caller, directory);
  }
  return state.publish(directory.volume, directory.node, name, *node);
}

}  // namespace

Outcome<Lookup> FileStore::lookup(const Caller& caller, HandleView directory,
                                  std::string_view name) {
  const auto target = state_->reach_directory(caller, directory, Intent::look);
  if (!target) {
    return target.error();
  }
  const auto leaf = checked_name(name);
  if (!leaf) {
    return leaf.error();
  }
  Lookup result{.directory = target->volume.seen(target->node)};
  const auto node = act_as(target->who, [&] { return open_name(*target, *leaf); });
  if (!node && node.error().number == ENOENT) {
    return result;
  }
  // The directory may have left the export since it was reached, and have its parent out there.
  if (name == "..") {
    if (const auto again = state_->reach(caller, directory, Intent::look); !again) {
      return again.error();
    }
  }
  auto file = identify_name(*state_, caller, *target, *leaf, node);
  if (!file) {
    return target->volume.noted(file.error());
  }
  result.file = std::move(*file);
  return result;
}

Outcome<Listing> FileStore::list(const Caller& caller, HandleView directory, std::uint64_t cookie,
                                 ListDetail detail, const Function<bool(std::string_view)>& take) {
  const auto target = state_->reach_directory(caller, directory, Intent::look);
  if (!target) {
    return target.error();
  }
  if (detail == ListDetail::files_if_offered && !target->options.rdirplus) {
    return Errno{EOPNOTSUPP};
  }
  Volume& volume = target->volume;
  Listing listing{.directory = volume.seen(target->node)};
  std::vector<Sighting> sightings;
  const auto add = [&](ListedName entry) {
    if (!take(entry.name)) {
      return false;
    }
    if (leaves_volume(*target, entry.name)) {
      entry.inode = listing.directory.inode;
    }
    // For `..`, a client that cares must ask by lookup, which checks where it leads.
    if (detail != ListDetail::names && entry.name != "..") {
      if (const auto node = open_name(*target, entry.name)) {
        entry.inode = node->attributes.inode;
        entry.file = File{.attributes = volume.seen(*node)};
        sightings.push_back(volume.locator().observe(entry.name == "." ? "" : entry.name, *node));
      }
    }
    listing.names.push_back(std::move(entry));
    return true;
  };
  const auto at_end = act_as(target->who, [&] { return volume.list(target->node, cookie, add); });
  if (!at_end) {
    return volume.noted(at_end.error());
  }
  listing.at_end = *at_end;

  // The names are worth having even if handles cannot be made, as when the index's disk is full.
  const bool identified = static_cast<bool>(volume.locator().identify(target->node, sightings));
  auto sighting = sightings.begin();
  for (ListedName& entry : listing.names) {
    if (entry.file && identified) {
      entry.file->handle =
          state_->codec.encode(volume.export_id(), *sighting++->id, volume.branch());
    } else {
      entry.file.reset();
    }
  }
  return listing;
}

}  // namespace rpcrdma::storage
