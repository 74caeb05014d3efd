// Passing between an export and the file systems below it (`crossmnt`).
//
// One that is an export itself is served only as that export, so `crossmnt` above it can never give
// more than its own line does.

#include <fmt/core.h>

#include "server/exports/submounts.hpp"
#include "server/vfs/store_state.hpp"

namespace rpcrdma::storage {

Outcome<std::shared_ptr<Volume>> FileStore::State::reach_branch(const Caller& caller,
                                                                const Grant& grant, BranchId id) {
  if (!grant.options.crossmnt) {
    refusals.write(caller.peer, "other_file_system",
                   fmt::format("its file handle is for a file system below {}; add 'crossmnt' to "
                               "that export, or mount again",
                               grant.volume->entry().path));
    return Errno{ESTALE};
  }
  // A reload can add `crossmnt` to an export that is too hung to be opened again.
  if (!open_index()) {
    return Errno{EIO};
  }
  const auto trail = grant.volume->branches().find(*index, id);
  if (!trail) {
    return trail.error();
  }
  for (const auto& branch : *trail) {
    if (const auto own = exports.exported_at(*branch); !own || *own) {
      return own ? Errno{ESTALE} : own.error();
    }
  }
  return trail->back();
}

Outcome<File> FileStore::State::cross_down(const Caller& caller, const Target& parent,
                                           const std::string& name) {
  const auto refuse = [&](std::string_view remedy) {
    refusals.write(caller.peer, "other_file_system",
                   fmt::format("'{}' below {} is another file system; {}", name,
                               parent.volume.entry().path, remedy));
    return Errno{EACCES};
  };
  if (!parent.options.crossmnt) {
    const std::string path = std::filesystem::path(parent.node.path()) / name;
    // No route has seen this export, so the name service has not been asked about its clients.
    if (const auto question = exports.route(caller, path).question) {
      names.learn(*question);
    }
    const auto shown = exports.unhidden_at(caller, path);
    if (!shown) {
      return shown.error();
    }
    return *shown ? publish_root(**shown)
                  : refuse("add 'crossmnt' to the export, or export and mount it separately");
  }
  if (!open_index()) {
    return Errno{EIO};
  }
  const auto branch = parent.pin->branches().enter(*index, parent.volume, parent.node, name);
  if (!branch && branch.error().number == EXDEV) {
    return refuse(
        "'crossmnt' enters only ext4, xfs, btrfs, zfs and tmpfs, each at one place, so export and "
        "mount it separately");
  }
  const auto own = branch ? exports.exported_at(**branch) : branch.error();
  if (!own) {
    return own.error();
  }
  return publish_root(*own ? **own : **branch);
}

Outcome<File> FileStore::State::cross_up(const Caller& caller, const Target& root) {
  const auto junction = index->junction(root.volume.export_id(), root.volume.id());
  if (!junction || !*junction) {
    return junction ? Errno{ESTALE} : junction.error();
  }
  Handle handle = codec.encode(root.volume.export_id(), (*junction)->directory, (*junction)->above);
  const auto above = reach(caller, handle, Intent::look);
  if (!above) {
    return above.error();
  }
  return File{std::move(handle), above->volume.seen(above->node)};
}

}  // namespace rpcrdma::storage
