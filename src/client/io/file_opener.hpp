#pragma once

#include <string_view>

#include "client/core/context.hpp"
#include "client/dir/changes/file_creator.hpp"
#include "client/dir/changes/silly_rename.hpp"
#include "client/dir/name_change_waiters.hpp"
#include "client/dir/name_resolver.hpp"
#include "client/fs/stale_handles.hpp"
#include "client/inode/access_checker.hpp"
#include "client/inode/attribute_revalidator.hpp"
#include "client/inode/attribute_writer.hpp"
#include "client/inode/inode.hpp"
#include "client/inode/open_file.hpp"
#include "client/io/small_files.hpp"
#include "client/protocol/open_ops.hpp"

namespace rpcrdma::client {

/// Opens, creates and releases regular files.
///
/// This is the opening half of close-to-open consistency: unless the mount has `nocto`, each open
/// revalidates the file's attributes at the server, or has a delegation that vouches for them.
/// flush_on_close() is the closing half.
class FileOpener {
 public:
  FileOpener(Context& context, OpenOps& open_ops, InodeTable& inodes, StaleHandles& stale_handles,
             AttributeRevalidator& attributes, AccessChecker& access,
             AttributeWriter& attribute_writer, NameResolver& lookups,
             NameChangeWaiters& name_changes, FileCreator& creator, SillyRenamer& silly_renamer,
             DelegatedFiles& delegated, SmallFiles& small_files)
      : context_(context),
        open_ops_(open_ops),
        inodes_(inodes),
        stale_handles_(stale_handles),
        attributes_(attributes),
        access_(access),
        attribute_writer_(attribute_writer),
        lookups_(lookups),
        name_changes_(name_changes),
        creator_(creator),
        silly_renamer_(silly_renamer),
        delegated_(delegated),
        small_files_(small_files) {}

  /// All three check access. `flags` are those of open(2), O_EXCL and O_TRUNC included. With
  /// `fills_pages`, a small file's contents come with its OPEN: see SmallFiles.
  AsyncResult<OpenFilePtr> open(const Caller& caller, Inode& inode, Rights wanted,
                                bool fills_pages = false);
  AsyncResult<OpenFilePtr> open(const Caller& caller, Inode& directory, std::string_view name,
                                Rights wanted);
  AsyncResult<OpenFilePtr> create(const Caller& caller, Inode& directory, std::string_view name,
                                  mode_t permissions, int flags);

  /// Ends an open. The rest goes on in the background: committing data, releasing the locks of
  /// every owner that locked through the file, and CLOSE.
  void release(OpenFilePtr file);

  /// A predecessor's files, with those that it was closing. Each must be released.
  InheritedFiles inherit();

 private:
  AsyncResult<OpenFilePtr> open_counted(const Caller& caller, Inode& inode, Rights wanted,
                                        bool fills_pages);
  AsyncResult<OpenFilePtr> open_locally(const Caller& caller, Inode& inode, Rights wanted);
  AsyncResult<OpenFilePtr> open_at_server(const Caller& caller, Inode& inode, Rights wanted,
                                          bool fills_pages);
  AsyncResult<OpenFilePtr> accept_open(const Caller& caller, Inode& inode, Rights wanted,
                                       const Opened& opened, LogicalTime asked);
  AsyncResult<OpenFilePtr> open_in_one_call(const Caller& caller, Inode& directory,
                                            std::string_view name, Rights wanted);
  AsyncResult<OpenFilePtr> open_unchecked(const Caller& caller, Inode& inode, Rights wanted);
  AsyncResult<OpenFilePtr> open_existing(const Caller& caller, Inode& directory,
                                         std::string_view name, int flags);
  Async<void> finish_close(OpenFilePtr file);

  Context& context_;
  OpenOps& open_ops_;
  InodeTable& inodes_;
  StaleHandles& stale_handles_;
  AttributeRevalidator& attributes_;
  AccessChecker& access_;
  AttributeWriter& attribute_writer_;
  NameResolver& lookups_;
  NameChangeWaiters& name_changes_;
  FileCreator& creator_;
  SillyRenamer& silly_renamer_;
  DelegatedFiles& delegated_;
  SmallFiles& small_files_;
};

/// The rights that open(2) needs with these flags.
Rights rights_to_open(int flags) noexcept;

}  // namespace rpcrdma::client
