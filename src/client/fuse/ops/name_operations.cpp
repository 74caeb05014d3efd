// Operations on a directory: its names, and listing them.

#include <climits>
#include <string>
#include <vector>

#include "client/fuse/ops/operations.hpp"
#include "client/fuse/ops/permissions.hpp"
#include "client/fuse/request.hpp"

namespace rpcrdma::mount {
namespace {

using client::Caller;
using client::NewFile;

/// What the kernel would check with `default_permissions`, as far as a LOOKUP tells what it is for.
Pending<void> check_in_the_kernels_place(Request& request, const Caller& caller, Node& file) {
  const SystemCall call = request.shared.kernel.system_call_of(request.thread());
  const mode_t type = file.cache.get().mode;
  const bool may_open = opens(call) || call == SystemCall::unknown;
  if ((S_ISLNK(type) ? may_open : call == SystemCall::create) &&
      may_be_planted(request.node->cache.get(), file.cache.get(), caller.credentials.uid) &&
      is_protected(type)) {
    co_return client::Failure{EACCES};
  }
  if (!(S_ISFIFO(type) && may_open) && !(S_ISSOCK(type) && call == SystemCall::connect)) {
    co_return {};
  }
  // The flags of the open are not known here, so either right will do for a FIFO.
  auto allowed = co_await request.files().check_access(caller, file, client::kMayWrite);
  if (!allowed && allowed.error().number == EACCES && S_ISFIFO(type)) {
    allowed = co_await request.files().check_access(caller, file, client::kMayRead);
  }
  co_return allowed;
}

Async<void> lookup(Request request, std::string name) {
  if (name.size() > NAME_MAX) {
    co_return request.reply_error(ENAMETOOLONG);
  }
  const Caller caller = request.caller();
  client::FileSystem& files = request.files();
  OpenRetries& retries = request.shared.retries;
  client::Outcome<NodePtr> found = client::Failure{};
  if (const int owed = request.take_deferred_error()) {
    found = client::Failure{owed};
  } else if (retries.expects(request.thread())) {
    found = co_await retries.lookup(request.thread(), caller, *request.node, name);
  } else {
    // The kernel fails an exclusive create by itself if it is told that the name exists.
    const auto source = files.has_cached_name(*request.node, name)
                            ? request.source()
                            : client::FileSystem::Source::server;
    found = co_await files.lookup(caller, *request.node, name, source);
  }
  if (!found && found.error().number == ENOENT) {
    co_return request.reply_missing(name);
  }
  if (!found) {
    co_return request.reply_failed_lookup(name, found.error().number);
  }
  (void)request.shared.held_names.take_error((*found)->id, request.requester(),
                                             request.shared.scheduler.now());
  if (request.is_guarded_at_lookup(**found)) {
    const auto allowed = co_await check_in_the_kernels_place(request, caller, **found);
    found = allowed ? found : allowed.error();
  }
  request.reply_entry(name, found);
}

Async<void> make(Request request, std::string name, NewFile file) {
  const Caller caller = request.caller();
  const auto made = co_await request.files().make(caller, *request.node, name, file);
  request.reply_entry(name, made);
}

Async<void> add_link(Request request, fuse_ino_t file_id, std::string name) {
  const InodePtr inode = request.shared.inodes.use(file_id);
  if (!inode) {
    co_return request.reply_error(ESTALE);
  }
  const NodePtr file = inode->node;
  const Caller caller = request.caller(*file);
  const auto linked = co_await request.files().link(caller, *file, *request.node, name);
  if (!linked) {
    co_return request.reply_status(linked);
  }
  request.reply_entry(name, file);
}

Async<void> remove_file(Request request, std::string name) {
  const Caller caller = request.caller();
  const auto removed = co_await request.files().unlink(caller, *request.node, name);
  if (removed) {
    request.shared.held_names.forget(request.node->id, name);
  }
  request.reply_status(removed);
}

Async<void> remove_directory(Request request, std::string name) {
  const Caller caller = request.caller();
  const auto removed = co_await request.files().remove_directory(caller, *request.node, name);
  if (removed) {
    request.shared.held_names.forget(request.node->id, name);
  }
  request.reply_status(removed);
}

Async<void> move(Request request, std::string name, fuse_ino_t to_id, std::string to_name,
                 unsigned flags) {
  const InodePtr to_directory = request.shared.inodes.use(to_id);
  // NFS can neither exchange two names nor refuse to replace one.
  if (!to_directory || flags != 0) {
    co_return request.reply_error(to_directory ? EINVAL : ESTALE);
  }
  const Caller caller = request.caller(*to_directory->node);
  const auto moved =
      co_await request.files().rename(caller, *request.node, name, *to_directory->node, to_name);
  HeldNames& names = request.shared.held_names;
  if (const auto node = moved ? names.find(request.node->id, name) : std::nullopt) {
    names.note(to_id, to_name, *node);
  } else if (moved) {
    names.forget(to_id, to_name);
  }
  request.reply_status(moved);
}

Async<void> open_directory(Request request, fuse_file_info info) {
  if (const int owed = request.take_deferred_error()) {
    co_return request.reply_error(owed);
  }
  const Caller caller = request.caller();
  auto listing = co_await request.files().open_directory(caller, *request.node);
  if (!listing) {
    co_return request.reply_status(listing);
  }
  info.fh = ++request.shared.last_handle;
  if (fuse_reply_open(request.finish(), &info) == 0) {
    request.shared.listings.emplace(info.fh, std::move(*listing));
  }
}

/// Replies with as many of the entries as fit. One without a node only names its file.
void reply_entries(Request& request, const client::Listing& listing,
                   std::span<const client::DirectoryEntry> entries, std::size_t capacity) {
  std::vector<char> reply(capacity);
  std::size_t used = 0;
  std::vector<std::pair<std::string_view, NodePtr>> nodes;
  for (const client::DirectoryEntry& entry : entries) {
    fuse_entry_param described{};
    const NodePtr node = request.files().node_of(listing, entry);
    if (node) {
      described = request.entry(entry.name, *node);
    } else {
      const client::Attributes& neighbour = entry.attributes.value_or(request.node->cache.get());
      described.attr.st_ino = request.files().inode_number(entry.file_id, neighbour.file_system);
      described.attr.st_mode = entry.attributes ? entry.attributes->mode : 0;
    }
    const std::size_t size =
        fuse_add_direntry_plus(nullptr, reply.data() + used, capacity - used, entry.name.c_str(),
                               &described, static_cast<off_t>(entry.cookie));
    if (size > capacity - used) {
      break;
    }
    used += size;
    if (node) {
      nodes.emplace_back(entry.name, node);
    }
  }
  if (fuse_reply_buf(request.finish(), reply.data(), used) == 0) {
    for (const auto& [name, node] : nodes) {
      request.shared.lend(*request.node, name, node);
    }
  }
}

Async<void> read_directory(Request request, std::uint64_t handle, off_t cookie,
                           std::size_t capacity) {
  const std::shared_ptr<client::Listing> listing = request.shared.listings.at(handle);
  const auto entries =
      co_await listing->read(request.interruption(), static_cast<std::uint64_t>(cookie));
  if (!entries) {
    co_return request.reply_status(entries);
  }
  reply_entries(request, *listing, *entries, capacity);
}

}  // namespace

void add_name_operations(fuse_lowlevel_ops& operations) {
  operations.lookup = [](fuse_req_t raw, fuse_ino_t id, const char* name) {
    if (!answer_alias_lookup(raw, id, name)) {
      start(raw, id, lookup, name);
    }
  };
  operations.mknod = [](fuse_req_t raw, fuse_ino_t id, const char* name, mode_t mode,
                        dev_t device) {
    start(raw, id, make, name, NewFile{.mode = mode, .device = device, .exclusive = S_ISREG(mode)});
  };
  operations.mkdir = [](fuse_req_t raw, fuse_ino_t id, const char* name, mode_t mode) {
    start(raw, id, make, name, NewFile{.mode = S_IFDIR | (mode & ALLPERMS)});
  };
  operations.symlink = [](fuse_req_t raw, const char* target, fuse_ino_t id, const char* name) {
    start(raw, id, make, name, NewFile{.mode = S_IFLNK | ACCESSPERMS, .link_target = target});
  };
  operations.link = [](fuse_req_t raw, fuse_ino_t file, fuse_ino_t id, const char* name) {
    start(raw, id, add_link, file, name);
  };
  operations.unlink = [](fuse_req_t raw, fuse_ino_t id, const char* name) {
    start(raw, id, remove_file, name);
  };
  operations.rmdir = [](fuse_req_t raw, fuse_ino_t id, const char* name) {
    start(raw, id, remove_directory, name);
  };
  operations.rename = [](fuse_req_t raw, fuse_ino_t id, const char* name, fuse_ino_t to_id,
                         const char* to_name,
                         unsigned flags) { start(raw, id, move, name, to_id, to_name, flags); };
  operations.opendir = [](fuse_req_t raw, fuse_ino_t id, fuse_file_info* info) {
    start(raw, id, open_directory, *info);
  };
  operations.readdirplus = [](fuse_req_t raw, fuse_ino_t id, std::size_t size, off_t cookie,
                              fuse_file_info* info) {
    start(raw, id, read_directory, info->fh, cookie, size);
  };
  operations.releasedir = [](fuse_req_t raw, fuse_ino_t /*id*/, fuse_file_info* info) {
    Shared::of(raw).listings.erase(info->fh);
    fuse_reply_err(raw, 0);
  };
}

}  // namespace rpcrdma::mount
