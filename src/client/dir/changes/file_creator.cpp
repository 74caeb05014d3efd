#include "client/dir/changes/file_creator.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <utility>

namespace rpcrdma::client {

AsyncResult<InodePtr> FileCreator::make(const Caller& caller, Inode& directory,
                                        std::string_view name, const NewFile& wanted) {
  const auto made = co_await make_and_open(caller, directory, name, wanted);
  if (!made) {
    co_return made.error();
  }
  co_return made->inode;
}

AsyncResult<FileCreator::Made> FileCreator::make_and_open(const Caller& caller, Inode& directory,
                                                          std::string_view name,
                                                          const NewFile& wanted) {
  NewFile file = wanted;
  if (context_.server.features().umask && !S_ISLNK(file.mode)) {
    file.umask = caller.umask;
  } else {
    const FileResult<mode_t> mode =
        co_await acls_.mode_for_new_file(caller, directory, wanted.mode);
    if (!mode) {
      co_return mode.error();
    }
    file.mode = *mode;
  }
  const LogicalTime asked = context_.next_time();
  const auto made = co_await safe_ops_.make(caller, directory, name, file);
  if (!made) {
    directory.cache.changed();
    co_return stale_handles_.note_error(directory, made.error());
  }
  directory.cache.changed(made->directory);
  if (((made->attributes.mode ^ file.mode) & S_IFMT) != 0) {
    // The server made a file of another type. The kernel would reject such a reply, and never
    // release what the reply had given it.
    directory.dentries().forget(name);
    if (made->opened != 0) {
      context_.background.spawn(
          close_unused_open(open_ops_, {caller.credentials, made->opened}, made->handle));
    }
    co_return FileError{EIO};
  }
  note_owner(caller, made->attributes);
  InodePtr inode = inodes_.intern(made->handle, made->attributes, asked);
  if (const KnownAcls* acls = directory.cache.acls();
      acls != nullptr && acls->passes_on_nothing()) {
    inode->cache.cache_acls(KnownAcls::none());
  }
  dentry_policy_.remember_made(caller, directory, name, *inode);
  co_return Made{std::move(inode), made->opened};
}

/// Warns once if the server maps ids. The kernel's own refusals never reach us, so a new file with
/// an unexpected owner is the first sign that there will be some.
void FileCreator::note_owner(const Caller& maker, const Attributes& made) {
  const uid_t user = maker.credentials.uid;
  if (context_.settings.kernel_checks_access && user != 0 && made.uid != user &&
      !std::exchange(has_seen_mapped_ids_, true)) {
    context_.log(
        {.level = LogLevel::warn,
         .event = "ids_mapped",
         .message = fmt::format(
             "the server gave user {}'s new file to user {}, so this kernel may refuse what "
             "the server would allow; mount again with nodefault_permissions",
             user, made.uid)});
  }
}

}  // namespace rpcrdma::client
