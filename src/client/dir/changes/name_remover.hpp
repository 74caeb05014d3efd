#pragma once

#include <string_view>

#include "client/core/context.hpp"
#include "client/dir/changes/directory_editor.hpp"
#include "client/dir/changes/silly_rename.hpp"
#include "client/dir/name_resolver.hpp"

namespace rpcrdma::client {

/// unlink(2), rmdir(2) and rename(2): the operations that can take a file's last name. A file that
/// is open here goes to the SillyRenamer.
class NameRemover {
 public:
  NameRemover(Context& context, NameResolver& lookups, DirectoryEditor& editor,
              SillyRenamer& silly_renamer)
      : context_(context), lookups_(lookups), editor_(editor), silly_renamer_(silly_renamer) {}

  AsyncResult<void> unlink(const Caller& caller, Inode& directory, std::string_view name);
  AsyncResult<void> remove_directory(const Caller& caller, Inode& directory, std::string_view name);
  AsyncResult<void> rename(const Caller& caller, Inode& from_directory, std::string_view from_name,
                           Inode& to_directory, std::string_view to_name);

 private:
  /// The file that is to lose the name. Null if a predecessor has taken the name from it, or may
  /// have and the name is no longer the file's.
  AsyncResult<InodePtr> resolve_subject(const Caller& caller, Inode& directory,
                                        std::string_view name);
  AsyncResult<void> confirm_rename(const Caller& caller, Inode& to_directory,
                                   std::string_view to_name);

  Context& context_;
  NameResolver& lookups_;
  DirectoryEditor& editor_;
  SillyRenamer& silly_renamer_;
};

}  // namespace rpcrdma::client
