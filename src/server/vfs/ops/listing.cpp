// Finding names in directories.

#include "server/vfs/identity.hpp"
#include "server/vfs/store_state.hpp"

namespace rpcrdma::storage {
namespace {

/// Whether the name is `..` at a root. The root of an export is its own parent, and the parent of a
/// submount's root is in the Export above.
bool leaves_export(const VerifiedHandle& directory, std::string_view name) {
  return name == ".." && directory.inode.same_file(directory.exp.root());
}

ErrnoOr<Inode> open_name(const VerifiedHandle& directory, const std::string& name) {
  return directory.inode.child(leaves_export(directory, name) ? "." : name);
}

/// Returns the handle and attributes for a name. `inode` is the result of opening the name as the
/// caller.
ErrnoOr<File> identify_name(FileStore::State& state, const NfsCaller& caller,
                            const VerifiedHandle& directory, const std::string& name,
                            const ErrnoOr<Inode>& inode) {
  if (!inode) {
    return inode.error().number == EXDEV && name != ".." ? state.cross_down(caller, directory, name)
                                                         : inode.error();
  }
  if (directory.submount && leaves_export(directory, name)) {
    return state.cross_up(caller, directory);
  }
  return state.compose_handle(directory.exp, directory.inode, name, *inode);
}

}  // namespace

ErrnoOr<Lookup> FileStore::lookup(const NfsCaller& caller, HandleView directory,
                                  std::string_view name) {
  const auto target = state_->verify_directory(caller, directory, Intent::read);
  if (!target) {
    return target.error();
  }
  const auto leaf = checked_name(name);
  if (!leaf) {
    return leaf.error();
  }
  Lookup result{.directory = target->exp.seen(target->inode)};
  const auto inode = target->as_caller([&] { return open_name(*target, *leaf); });
  if (!inode && inode.error().number == ENOENT) {
    return result;
  }
  // The directory may have left the export since it was reached, and have its parent out there.
  if (name == "..") {
    if (const auto again = state_->verify_handle(caller, directory, Intent::read); !again) {
      return again.error();
    }
  }
  auto file = identify_name(*state_, caller, *target, *leaf, inode);
  if (!file) {
    return target->exp.record_error(file.error());
  }
  result.file = std::move(*file);
  return result;
}

ErrnoOr<DirectoryPage> FileStore::list(const NfsCaller& caller, HandleView directory,
                                       std::uint64_t cookie, ListDetail detail,
                                       const Function<bool(std::string_view)>& take) {
  const auto target = state_->verify_directory(caller, directory, Intent::read);
  if (!target) {
    return target.error();
  }
  if (detail == ListDetail::files_if_offered && !target->options.rdirplus) {
    return Errno{EOPNOTSUPP};
  }
  Export& exp = target->exp;
  DirectoryPage listing{.directory = exp.seen(target->inode)};
  std::vector<ObservedFile> observed_files;
  const auto add = [&](ListedName entry) {
    if (!take(entry.name)) {
      return false;
    }
    if (leaves_export(*target, entry.name)) {
      entry.ino = listing.directory.ino;
    }
    // For `..`, a client that cares must ask by lookup, which checks where it leads.
    if (detail != ListDetail::names && entry.name != "..") {
      if (const auto inode = open_name(*target, entry.name)) {
        entry.ino = inode->attributes.ino;
        entry.file = File{.attributes = exp.seen(*inode)};
        observed_files.push_back(
            exp.resolver().observe(entry.name == "." ? "" : entry.name, *inode));
      }
    }
    listing.names.push_back(std::move(entry));
    return true;
  };
  const auto at_end = act_as(target->who, [&] { return exp.list(target->inode, cookie, add); });
  if (!at_end) {
    return exp.record_error(at_end.error());
  }
  listing.at_end = *at_end;

  // The names are worth having even if handles cannot be made, as when the index's disk is full.
  const bool identified = static_cast<bool>(exp.resolver().identify(target->inode, observed_files));
  auto observed_file = observed_files.begin();
  for (ListedName& entry : listing.names) {
    if (entry.file && identified) {
      entry.file->handle =
          state_->codec.encode(exp.export_id(), *observed_file++->id, exp.submount());
    } else {
      entry.file.reset();
    }
  }
  return listing;
}

}  // namespace rpcrdma::storage
