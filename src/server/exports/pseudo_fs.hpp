#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "server/exports/pseudo_tree.hpp"
#include "server/vfs/file_store.hpp"

namespace rpcrdma::storage {

/// All the exports that list one caller, joined in one tree, for a protocol with no MOUNT. Pseudo
/// directories lead to them: read-only, with handles of their own, and open to any caller that an
/// export further down lists. Wherever a walk meets such an export it enters it, inside another
/// one too.
///
/// Make one for each call. Every operation may block, for the name service as well.
class NameSpace {
 public:
  NameSpace(FileStore& store, const Caller& caller);

  /// The export with `fsid=0` if that lists the caller, and otherwise `/`.
  Outcome<File> root();

  /// ENOENT if there is no such name, or no parent.
  Outcome<File> step_down(HandleView directory, std::string_view name);
  Outcome<File> step_up(HandleView directory);

  /// For root() and step_down(), which may enter an export that hangs. These never block.
  Route route_to_root() const;
  Route route_down(HandleView directory, std::string_view name) const;

  /// As FileStore::list(), without `.` and `..`, and with each file as step_down() gives it.
  Outcome<Listing> list(HandleView directory, std::uint64_t cookie, ListDetail detail,
                        const Function<bool(std::string_view name)>& take);

  /// As those of FileStore, which takes no pseudo directory.
  Outcome<Attributes> attributes(HandleView file);
  Outcome<Permissions> permissions(HandleView file);
  Outcome<FileSystemFacts> file_system(HandleView file);

 private:
  using Directory = PseudoTree::Directory;

  const PseudoTree& tree() const;
  Outcome<const ClientRule*> rule_of(const Export* entry);
  Outcome<bool> lists_caller(const Export* entry);
  Outcome<bool> is_root_for_caller(const Export* entry);
  Outcome<bool> leads_to_export(const Directory& directory);
  Outcome<const Directory*> find_pseudo(HandleView handle) const;
  Outcome<const Directory*> reach_pseudo(HandleView handle);
  File pseudo_file(const Directory& directory) const;
  Route route_into(std::string_view path) const;
  Outcome<File> mount(std::string_view path);
  Outcome<std::optional<File>> arrive_at(const Directory& directory);
  Outcome<File> refuse(std::string_view path);
  Outcome<std::optional<File>> leave_export(HandleView directory, std::string_view name);
  Outcome<File> parent_of(const Directory& directory);
  Outcome<Listing> list_pseudo(const Directory& directory, std::uint64_t cookie,
                               const Function<bool(std::string_view name)>& take);

  FileStore& store_;
  FileStore::State& state_;
  const Caller& caller_;
  mutable std::shared_ptr<const PseudoTree> tree_;  ///< Taken when it is first needed.
};

}  // namespace rpcrdma::storage
