#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <string_view>

#include "client/core/context.hpp"
#include "client/dir/changes/directory_editor.hpp"
#include "client/dir/name_change_waiters.hpp"
#include "client/dir/name_resolver.hpp"

namespace rpcrdma::client {

/// Silly rename: keeps a file alive while it is open here after its name is removed.
///
/// An NFS server may free a file with its last name, open or not. So an open file gets a name of
/// the form `.nfsXXXX` in place of the one that it loses, and the last close removes that name.
class SillyRenamer {
 public:
  /// A rename over a file that is open here.
  struct Replacement {
    Caller caller;  ///< With no interruption.
    InodePtr source;
    InodePtr from_directory;
    std::string from_name;
    InodePtr target;
    InodePtr to_directory;
    std::string to_name;
    std::optional<FileResult<void>> outcome;
  };

  SillyRenamer(Context& context, NameResolver& lookups, DirectoryEditor& editor,
               NameChangeWaiters& name_changes)
      : context_(context), lookups_(lookups), editor_(editor), name_changes_(name_changes) {}

  /// unlink(2) of a file for which needs_silly_rename() holds.
  AsyncResult<void> unlink_open(const Caller& caller, Inode& file, Inode& directory,
                                std::string_view name);

  /// rename(2) over such a file.
  AsyncResult<void> replace_open_file(Interruption* interruption, std::shared_ptr<Replacement> job);

  /// Takes one from Inode::opens. After the last, the silly name is removed in the background.
  void drop_open(Inode& inode);

 private:
  std::string new_silly_name(const Inode& file);
  Async<void> run_replacement(std::shared_ptr<Replacement> job);
  AsyncResult<void> keep_and_replace(const Replacement& job);
  Async<void> restore_target(const Replacement& job, const std::string& silly_name,
                             FileError cause);
  Async<void> remove_silly_name(InodePtr inode, std::unique_ptr<SillyName> silly_name);

  Context& context_;
  NameResolver& lookups_;
  DirectoryEditor& editor_;
  NameChangeWaiters& name_changes_;
  std::uint32_t next_silly_number_ = std::random_device()();
};

bool needs_silly_rename(const Inode& file);
bool is_silly_name_of(const Inode& file, const Inode& directory, std::string_view name);

}  // namespace rpcrdma::client
