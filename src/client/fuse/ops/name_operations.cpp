// Operations on a directory: its names, and listing them.

#include <climits>
#include <string>
#include <vector>

#include "client/fuse/fuse_request.hpp"
#include "client/fuse/ops/operations.hpp"
#include "client/fuse/ops/permissions.hpp"

namespace rpcrdma::mount {
namespace {

using client::Caller;
using client::NewFile;

/// Makes the checks that the kernel would make with `default_permissions`, as far as we can tell
/// what a LOOKUP is for.
AsyncResult<void> check_default_permissions(FuseRequest& request, const Caller& caller,
                                            Inode& file) {
  const SystemCall call = request.mount.kernel.system_call_of(request.thread());
  const mode_t type = file.cache.get().mode;
  const bool may_open = opens(call) || call == SystemCall::unknown;
  if ((S_ISLNK(type) ? may_open : call == SystemCall::create) &&
      is_untrusted_in_sticky_directory(request.inode->cache.get(), file.cache.get(),
                                       caller.credentials.uid) &&
      is_protected(type)) {
    co_return client::FileError{EACCES};
  }
  if (!(S_ISFIFO(type) && may_open) && !(S_ISSOCK(type) && call == SystemCall::connect)) {
    co_return {};
  }
  // The flags of the open are not known here, so either right will do for a FIFO.
  auto allowed = co_await request.files().access.check(caller, file, client::kMayWrite);
  if (!allowed && allowed.error().number == EACCES && S_ISFIFO(type)) {
    allowed = co_await request.files().access.check(caller, file, client::kMayRead);
  }
  co_return allowed;
}

Async<void> lookup(FuseRequest request, std::string name) {
  if (name.size() > NAME_MAX) {
    co_return request.reply_error(ENAMETOOLONG);
  }
  const Caller caller = request.caller();
  client::FileSystem& files = request.files();
  OpenRetries& retries = request.mount.retries;
  client::FileResult<InodePtr> found = client::FileError{};
  if (const int deferred = request.take_deferred_error()) {
    found = client::FileError{deferred};
  } else if (retries.expects(request.thread())) {
    found = co_await retries.lookup(request.thread(), caller, *request.inode, name);
  } else {
    // Told that the name exists, the kernel fails an exclusive create by itself. So the system call
    // decides whether a positive dentry may answer.
    const auto source = files.dentry_policy.has_positive_dentry(*request.inode, name)
                            ? request.source()
                            : client::AnswerSource::server;
    found = co_await files.lookups.lookup(caller, *request.inode, name, source);
  }
  if (!found && found.error().number == ENOENT) {
    co_return request.reply_missing(name);
  }
  if (!found) {
    co_return request.reply_failed_lookup(name, found.error().number);
  }
  (void)request.mount.mount_point_dentries.take_error((*found)->nodeid, request.requester(),
                                                      request.mount.scheduler.now());
  if (request.is_guarded_at_lookup(**found)) {
    const auto allowed = co_await check_default_permissions(request, caller, **found);
    found = allowed ? found : allowed.error();
  }
  request.reply_entry(name, found);
}

Async<void> make(FuseRequest request, std::string name, NewFile file) {
  const Caller caller = request.caller();
  const auto made = co_await request.files().creator.make(caller, *request.inode, name, file);
  request.reply_entry(name, made);
}

Async<void> add_link(FuseRequest request, fuse_ino_t file_id, std::string name) {
  const FuseInodePtr fuse_inode = request.mount.fuse_inodes.use(file_id);
  if (!fuse_inode) {
    co_return request.reply_error(ESTALE);
  }
  const InodePtr file = fuse_inode->inode;
  const Caller caller = request.caller(*file);
  const auto linked = co_await request.files().editor.link(caller, *file, *request.inode, name);
  if (!linked) {
    co_return request.reply_status(linked);
  }
  request.reply_entry(name, file);
}

Async<void> remove_file(FuseRequest request, std::string name) {
  const Caller caller = request.caller();
  const auto removed = co_await request.files().remover.unlink(caller, *request.inode, name);
  if (removed) {
    request.mount.mount_point_dentries.forget(request.inode->nodeid, name);
  }
  request.reply_status(removed);
}

Async<void> remove_directory(FuseRequest request, std::string name) {
  const Caller caller = request.caller();
  const auto removed =
      co_await request.files().remover.remove_directory(caller, *request.inode, name);
  if (removed) {
    request.mount.mount_point_dentries.forget(request.inode->nodeid, name);
  }
  request.reply_status(removed);
}

Async<void> move(FuseRequest request, std::string name, fuse_ino_t to_id, std::string to_name,
                 unsigned flags) {
  const FuseInodePtr to_directory = request.mount.fuse_inodes.use(to_id);
  // NFS can neither exchange two names nor refuse to replace one.
  if (!to_directory || flags != 0) {
    co_return request.reply_error(to_directory ? EINVAL : ESTALE);
  }
  const Caller caller = request.caller(*to_directory->inode);
  const auto moved = co_await request.files().remover.rename(caller, *request.inode, name,
                                                             *to_directory->inode, to_name);
  MountPointDentries& names = request.mount.mount_point_dentries;
  if (const auto moved_id = moved ? names.find(request.inode->nodeid, name) : std::nullopt) {
    names.note(to_id, to_name, *moved_id);
  } else if (moved) {
    names.forget(to_id, to_name);
  }
  request.reply_status(moved);
}

Async<void> open_directory(FuseRequest request, fuse_file_info info) {
  if (const int deferred = request.take_deferred_error()) {
    co_return request.reply_error(deferred);
  }
  const Caller caller = request.caller();
  auto listing = co_await request.files().directory_reader.open(caller, *request.inode);
  if (!listing) {
    co_return request.reply_status(listing);
  }
  info.fh = ++request.mount.last_handle;
  if (fuse_reply_open(request.finish(), &info) == 0) {
    request.mount.listings.emplace(info.fh, std::move(*listing));
  }
}

/// Replies with as many of the entries as fit. An entry with no inode gives only its name, number
/// and type.
void reply_entries(FuseRequest& request, const client::Listing& listing,
                   std::span<const client::DirectoryEntry> entries, std::size_t capacity) {
  std::vector<char> reply(capacity);
  std::size_t used = 0;
  std::vector<std::pair<std::string_view, InodePtr>> inodes;
  for (const client::DirectoryEntry& entry : entries) {
    fuse_entry_param described{};
    const InodePtr inode = request.files().directory_reader.inode_of(listing, entry);
    if (inode) {
      described = request.entry(entry.name, *inode);
    } else {
      const client::Attributes& neighbour = entry.attributes.value_or(request.inode->cache.get());
      described.attr.st_ino =
          request.files().inodes.inode_number(entry.file_id, neighbour.file_system);
      described.attr.st_mode = entry.attributes ? entry.attributes->mode : 0;
    }
    const std::size_t size =
        fuse_add_direntry_plus(nullptr, reply.data() + used, capacity - used, entry.name.c_str(),
                               &described, static_cast<off_t>(entry.cookie));
    if (size > capacity - used) {
      break;
    }
    used += size;
    if (inode) {
      inodes.emplace_back(entry.name, inode);
    }
  }
  if (fuse_reply_buf(request.finish(), reply.data(), used) == 0) {
    for (const auto& [name, inode] : inodes) {
      request.mount.add_lookup(*request.inode, name, inode);
    }
  }
}

Async<void> read_directory(FuseRequest request, std::uint64_t handle, off_t cookie,
                           std::size_t capacity) {
  const std::shared_ptr<client::Listing> listing = request.mount.listings.at(handle);
  const auto entries =
      co_await listing->read(request.interruption(), static_cast<std::uint64_t>(cookie));
  if (!entries) {
    co_return request.reply_status(entries);
  }
  reply_entries(request, *listing, *entries, capacity);
}

}  // namespace

void add_name_operations(fuse_lowlevel_ops& operations) {
  operations.lookup = [](fuse_req_t raw, fuse_ino_t nodeid, const char* name) {
    if (!answer_alias_lookup(raw, nodeid, name)) {
      start(raw, nodeid, lookup, name);
    }
  };
  operations.mknod = [](fuse_req_t raw, fuse_ino_t nodeid, const char* name, mode_t mode,
                        dev_t device) {
    start(raw, nodeid, make, name,
          NewFile{.mode = mode, .device = device, .exclusive = S_ISREG(mode)});
  };
  operations.mkdir = [](fuse_req_t raw, fuse_ino_t nodeid, const char* name, mode_t mode) {
    start(raw, nodeid, make, name, NewFile{.mode = S_IFDIR | (mode & ALLPERMS)});
  };
  operations.symlink = [](fuse_req_t raw, const char* target, fuse_ino_t nodeid, const char* name) {
    start(raw, nodeid, make, name, NewFile{.mode = S_IFLNK | ACCESSPERMS, .link_target = target});
  };
  operations.link = [](fuse_req_t raw, fuse_ino_t file, fuse_ino_t nodeid, const char* name) {
    start(raw, nodeid, add_link, file, name);
  };
  operations.unlink = [](fuse_req_t raw, fuse_ino_t nodeid, const char* name) {
    start(raw, nodeid, remove_file, name);
  };
  operations.rmdir = [](fuse_req_t raw, fuse_ino_t nodeid, const char* name) {
    start(raw, nodeid, remove_directory, name);
  };
  operations.rename = [](fuse_req_t raw, fuse_ino_t nodeid, const char* name, fuse_ino_t to_id,
                         const char* to_name,
                         unsigned flags) { start(raw, nodeid, move, name, to_id, to_name, flags); };
  operations.opendir = [](fuse_req_t raw, fuse_ino_t nodeid, fuse_file_info* info) {
    start(raw, nodeid, open_directory, *info);
  };
  operations.readdirplus = [](fuse_req_t raw, fuse_ino_t nodeid, std::size_t size, off_t cookie,
                              fuse_file_info* info) {
    start(raw, nodeid, read_directory, info->fh, cookie, size);
  };
  operations.releasedir = [](fuse_req_t raw, fuse_ino_t /*nodeid*/, fuse_file_info* info) {
    MountState::of(raw).listings.erase(info->fh);
    fuse_reply_err(raw, 0);
  };
}

}  // namespace rpcrdma::mount
