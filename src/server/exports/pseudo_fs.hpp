#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "server/exports/pseudo_tree.hpp"
#include "server/vfs/file_store.hpp"

namespace rpcrdma::storage {

/// The NFSv4 pseudo file system (RFC 8881 §7.3): the exports that list one caller, joined in one
/// tree. The pseudo directories that lead to them are read-only, have handles of their own, and are
/// open to any caller that an export further down lists. A lookup enters each such export that it
/// meets, even one inside another export.
///
/// Make one for each call. Every operation may block, for the name service as well.
class PseudoFs {
 public:
  PseudoFs(FileStore& store, const NfsCaller& caller);

  /// The export with `fsid=0` if that lists the caller, and otherwise `/`.
  ErrnoOr<File> root();

  /// ENOENT if there is no such name, or no parent.
  ErrnoOr<File> lookup(HandleView directory, std::string_view name);
  ErrnoOr<File> lookup_parent(HandleView directory);

  /// The queues for root() and lookup(), which may enter an export that hangs. These never block.
  QueueSelection select_root_queue() const;
  QueueSelection select_lookup_queue(HandleView directory, std::string_view name) const;

  /// As FileStore::list(), without `.` and `..`, and with each file as lookup() gives it.
  ErrnoOr<DirectoryPage> list(HandleView directory, std::uint64_t cookie, ListDetail detail,
                              const Function<bool(std::string_view name)>& take);

  /// As the FileStore methods of the same names, but these also accept a pseudo directory.
  ErrnoOr<FileStat> attributes(HandleView file);
  ErrnoOr<Permissions> permissions(HandleView file);
  ErrnoOr<FileSystemInfo> file_system_info(HandleView file);

 private:
  using Directory = PseudoTree::Directory;

  const PseudoTree& tree() const;
  ErrnoOr<const ClientRule*> rule_of(const ExportEntry* entry);
  ErrnoOr<bool> lists_caller(const ExportEntry* entry);
  ErrnoOr<bool> is_root_for_caller(const ExportEntry* entry);
  ErrnoOr<bool> leads_to_export(const Directory& directory);
  ErrnoOr<const Directory*> find_pseudo(HandleView handle) const;
  ErrnoOr<const Directory*> verify_pseudo(HandleView handle);
  File pseudo_file(const Directory& directory) const;
  QueueSelection select_export_queue(std::string_view path) const;
  ErrnoOr<File> mount(std::string_view path);
  ErrnoOr<std::optional<File>> enter(const Directory& directory);
  ErrnoOr<File> refuse(std::string_view path);
  ErrnoOr<std::optional<File>> leave_export(HandleView directory, std::string_view name);
  ErrnoOr<File> parent_of(const Directory& directory);
  ErrnoOr<DirectoryPage> list_pseudo(const Directory& directory, std::uint64_t cookie,
                                     const Function<bool(std::string_view name)>& take);

  FileStore& store_;
  FileStore::State& state_;
  const NfsCaller& caller_;
  mutable std::shared_ptr<const PseudoTree> tree_;  ///< Taken when it is first needed.
};

}  // namespace rpcrdma::storage
