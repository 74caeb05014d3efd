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
    std::shared_ptr<Receipt> receipt;  ///< For the last step alone.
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

  /// Takes a predecessor's silly names, once its open files are counted. Those that it was in the
  /// middle of giving are finished or undone in the background.
  void inherit(const InodeTable& inodes);

  /// Waits for that. It fails only if interrupted.
  AsyncResult<void> await_recovery(const Caller& caller) {
    return name_changes_.await_zero(caller, recoveries_);
  }

 private:
  /// What is saved with a silly name until the file is known to have it.
  struct Intent {
    static void fields(auto& self, auto& wire) {
      wire(self.former_name, self.is_replacement, self.request);
    }

    std::string former_name;
    bool is_replacement = false;
    std::uint64_t request = 0;
  };

  std::unique_ptr<SillyName> propose(const Caller& caller, const Inode& file, Inode& directory,
                                     const Intent& intent);
  void save(const Inode& file, SillyName& silly_name, const std::optional<Intent>& intent);
  void adopt(Inode& file, std::unique_ptr<SillyName> silly_name);
  Async<void> recover(InodePtr file, std::unique_ptr<SillyName> silly_name, Intent intent,
                      std::shared_ptr<Receipt> receipt);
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
  std::size_t recoveries_ = 0;
  std::uint32_t next_silly_number_ = std::random_device()();
};

bool needs_silly_rename(const Inode& file);
bool is_silly_name_of(const Inode& file, const Inode& directory, std::string_view name);

}  // namespace rpcrdma::client
