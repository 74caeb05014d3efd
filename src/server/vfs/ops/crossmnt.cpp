// Passing between an export and the file systems below it (`crossmnt`).
//
// A submount that is an export itself is served only as that export, so `crossmnt` above it can
// never give more than its own line does.

#include <fmt/core.h>

#include "server/exports/submounts.hpp"
#include "server/vfs/store_state.hpp"

namespace rpcrdma::storage {

ErrnoOr<std::shared_ptr<Export>> FileStore::State::verify_submount(const NfsCaller& caller,
                                                                   const ExportAccess& grant,
                                                                   SubmountId id) {
  if (!grant.options.crossmnt) {
    refusals.write(caller.peer, "other_file_system",
                   fmt::format("its file handle is for a file system below {}; add 'crossmnt' to "
                               "that export, or mount again",
                               grant.exp->entry().path));
    return Errno{ESTALE};
  }
  resume_own_identity();
  // A reload can add `crossmnt` to an export that is too hung to be opened again.
  if (!open_index()) {
    return Errno{EIO};
  }
  const auto chain = grant.exp->submounts().find(*index, id);
  if (!chain) {
    return chain.error();
  }
  for (const auto& submount : *chain) {
    if (const auto own = exports.exported_at(*submount); !own || *own) {
      return own ? Errno{ESTALE} : own.error();
    }
  }
  return chain->back();
}

ErrnoOr<File> FileStore::State::cross_down(const NfsCaller& caller, const VerifiedHandle& parent,
                                           const std::string& name) {
  resume_own_identity();
  const auto refuse = [&](std::string_view remedy) {
    refusals.write(caller.peer, "other_file_system",
                   fmt::format("'{}' below {} is another file system; {}", name,
                               parent.exp.entry().path, remedy));
    return Errno{EACCES};
  };
  if (!parent.options.crossmnt) {
    const std::string path = std::filesystem::path(parent.inode.path()) / name;
    // The call's queue was selected for another export, so this export's clients have not been
    // looked up.
    if (const auto query = exports.select_queue(caller, path).query) {
      nss_cache.resolve_query(*query);
    }
    const auto shown = exports.unhidden_at(caller, path);
    if (!shown) {
      return shown.error();
    }
    return *shown ? compose_root_handle(**shown)
                  : refuse("add 'crossmnt' to the export, or export and mount it separately");
  }
  if (!open_index()) {
    return Errno{EIO};
  }
  const auto submount =
      parent.parent_export->submounts().enter(*index, parent.exp, parent.inode, name);
  if (!submount && submount.error().number == EXDEV) {
    return refuse(
        "'crossmnt' enters only ext4, xfs, btrfs, zfs and tmpfs, each at one place, so export and "
        "mount it separately");
  }
  const auto own = submount ? exports.exported_at(**submount) : submount.error();
  if (!own) {
    return own.error();
  }
  return compose_root_handle(*own ? **own : **submount);
}

ErrnoOr<File> FileStore::State::cross_up(const NfsCaller& caller, const VerifiedHandle& root) {
  const auto submount_point = index->submount_point(root.exp.export_id(), root.exp.id());
  if (!submount_point || !*submount_point) {
    return submount_point ? Errno{ESTALE} : submount_point.error();
  }
  Handle handle =
      codec.encode(root.exp.export_id(), (*submount_point)->directory, (*submount_point)->above);
  const auto above = verify_handle(caller, handle, Intent::read);
  if (!above) {
    return above.error();
  }
  return File{std::move(handle), above->exp.seen(above->inode)};
}

}  // namespace rpcrdma::storage
