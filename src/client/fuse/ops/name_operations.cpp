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

/// Whether the kernel goes on to ask for the name's creation if it is missing, and has no check to
/// make of a file that turns out to have the name.
bool lets_create(const Inode& directory, const Caller& caller) {
  const client::Attributes& attributes = directory.cache.get();
  return (attributes.mode & S_ISVTX) == 0 &&
         (caller.credentials.uid == 0 ||
          (rights_by_mode(attributes, caller.credentials) & client::kMayWrite) != 0);
}

/// A file that is being fetched ahead brings its name and attributes with it.
Async<void> await_fetch(FuseRequest& request, std::string_view name) {
  const client::DentryCache::Dentries& names = request.inode->dentries().all();
  if (const auto known = names.find(name); known != names.end() && known->second.inode != nullptr) {
    const InodePtr file = known->second.inode->shared_from_this();
    co_await request.files().small_files.await_fetch(request.interruption(), *file);
  }
}

/// The kernel looks a name up before it creates it. A name that is probably missing then needs no
/// call, since the server refuses to create one that exists. But told that the name exists, the
/// kernel fails an exclusive create by itself, so there a positive dentry may not answer.
AsyncResult<InodePtr> find_name(FuseRequest& request, const Caller& caller, std::string_view name) {
  client::FileSystem& files = request.files();
  Inode& directory = *request.inode;
  co_await await_fetch(request, name);
  auto source = client::AnswerSource::server;
  if (files.dentry_policy.expects_missing(directory, name) && lets_create(directory, caller)) {
    const NameUse use = co_await request.mount.kernel.use_of_name(request.thread(), name);
    if (use == NameUse::created && files.dentry_policy.expects_missing(directory, name)) {
      co_return client::FileError{ENOENT};
    }
  } else if (files.dentry_policy.has_positive_dentry(directory, name)) {
    source = request.source();
    if (source == client::AnswerSource::server) {
      const NameUse use = co_await request.mount.kernel.use_of_name(request.thread(), name);
      source = use == NameUse::on_the_way ? client::AnswerSource::cache : source;
    }
  } else if (files.fetch_ahead.expects_small_file(directory, name) &&
             request.mount.kernel.system_call_of(request.thread()) == SystemCall::open_to_read) {
    auto fetched = co_await files.fetch_ahead.fetch_named(caller, directory, name);
    if (!fetched || *fetched) {
      co_return fetched;
    }
  }
  auto found = co_await files.lookups.lookup(caller, directory, name, source);
  client::FetchAhead::note_lookup(directory, found ? found->get() : nullptr);
  co_return found;
}

Async<void> lookup(FuseRequest request, std::string name) {
  if (name.size() > NAME_MAX) {
    co_return request.reply_error(ENAMETOOLONG);
  }
  const Caller caller = request.caller();
  OpenRetries& retries = request.mount.retries;
  client::FileResult<InodePtr> found = client::FileError{};
  if (const int deferred = request.take_deferred_error()) {
    found = client::FileError{deferred};
  } else if (retries.expects(request.thread())) {
    found = co_await retries.lookup(request.thread(), caller, *request.inode, name);
  } else {
    found = co_await find_name(request, caller, name);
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

Async<void> make(FuseRequest request, std::string name, NewFile file, mode_t umask) {
  Caller caller = request.once(request.caller());
  caller.umask = umask;
  const auto made = co_await request.files().creator.make(caller, *request.inode, name, file);
  request.reply_entry(name, made);
}

Async<void> add_link(FuseRequest request, client::NodeId file_id, std::string name) {
  const FuseInodePtr fuse_inode = request.mount.fuse_inodes.use(file_id);
  if (!fuse_inode) {
    co_return request.reply_error(ESTALE);
  }
  const InodePtr file = fuse_inode->inode;
  const Caller caller = request.once(request.caller(*file));
  const auto linked = co_await request.files().editor.link(caller, *file, *request.inode, name);
  if (!linked) {
    co_return request.reply_status(linked);
  }
  request.reply_entry(name, file);
}

Async<void> remove_file(FuseRequest request, std::string name) {
  const Caller caller = request.once(request.caller());
  const auto removed = co_await request.files().remover.unlink(caller, *request.inode, name);
  if (removed) {
    request.mount.mount_point_dentries.forget(request.inode->nodeid, name);
  }
  request.reply_status(removed);
}

Async<void> remove_directory(FuseRequest request, std::string name) {
  const Caller caller = request.once(request.caller());
  const auto removed =
      co_await request.files().remover.remove_directory(caller, *request.inode, name);
  if (removed) {
    request.mount.mount_point_dentries.forget(request.inode->nodeid, name);
  }
  request.reply_status(removed);
}

Async<void> move(FuseRequest request, std::string name, client::NodeId to_id, std::string to_name,
                 unsigned flags) {
  const FuseInodePtr to_directory = request.mount.fuse_inodes.use(to_id);
  // NFS can neither exchange two names nor refuse to replace one.
  if (!to_directory || flags != 0) {
    co_return request.reply_error(to_directory ? EINVAL : ESTALE);
  }
  const Caller caller = request.once(request.caller(*to_directory->inode));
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

Async<void> open_directory(FuseRequest request) {
  if (const int deferred = request.take_deferred_error()) {
    co_return request.reply_error(deferred);
  }
  const Caller caller = request.caller();
  auto listing = co_await request.files().directory_reader.open(caller, *request.inode);
  if (!listing) {
    co_return request.reply_status(listing);
  }
  const std::uint64_t fh = ++request.mount.last_handle;
  request.mount.save(request.mount.listings[fh] = {fh, request.id(), std::move(*listing)});
  if (!request.finish().send(fuse_open_out{.fh = fh})) {
    request.mount.listings.erase(fh);
  }
}

/// Replies with as many of the entries as fit. An entry with no inode gives only its name, number
/// and type.
void reply_entries(FuseRequest& request, const client::Listing& listing,
                   std::span<const client::DirectoryEntry> entries, std::size_t capacity) {
  DirectoryReply reply(capacity);
  std::vector<client::NodeId> given;
  for (const client::DirectoryEntry& entry : entries) {
    if (!reply.has_room_for(entry.name)) {
      break;
    }
    EntryReply described;
    if (const InodePtr inode = request.files().directory_reader.inode_of(listing, entry)) {
      described = request.entry(entry.name, *inode);
      request.mount.add_lookup(*request.inode, entry.name, inode);
      given.push_back(inode->nodeid);
    } else {
      const client::Attributes& neighbour = entry.attributes.value_or(request.inode->cache.get());
      described.attr.ino =
          request.files().inodes.inode_number(entry.file_id, neighbour.file_system);
      described.attr.mode = entry.attributes ? entry.attributes->mode : 0;
    }
    reply.add(entry.name, described, entry.cookie);
  }
  if (!request.finish().bytes(reply.bytes())) {
    for (const client::NodeId nodeid : given) {
      request.mount.forget(nodeid, 1);
    }
  }
}

Async<void> read_directory(FuseRequest request, fuse_read_in in) {
  FuseDirectory& directory = request.mount.listings.at(in.fh);
  const std::shared_ptr<client::Listing> listing = directory.listing;
  const std::uint64_t verifier = listing->cookie_verifier();
  const auto entries = co_await listing->read(request.interruption(), in.offset);
  if (!entries) {
    co_return request.reply_status(entries);
  }
  if (listing->cookie_verifier() != verifier) {
    request.mount.save(directory);
  }
  reply_entries(request, *listing, *entries, in.size);
}

}  // namespace

void add_name_operations(Handlers& handlers) {
  handlers[FUSE_LOOKUP] = [](Incoming& incoming) {
    if (!answer_alias_lookup(incoming)) {
      start(incoming, lookup, incoming.name());
    }
  };
  handlers[FUSE_MKNOD] = [](Incoming& incoming) {
    const auto in = incoming.arguments<fuse_mknod_in>();
    start(incoming, make, incoming.name(),
          NewFile{.mode = in.mode, .device = in.rdev, .exclusive = S_ISREG(in.mode)}, in.umask);
  };
  handlers[FUSE_MKDIR] = [](Incoming& incoming) {
    const auto in = incoming.arguments<fuse_mkdir_in>();
    start(incoming, make, incoming.name(), NewFile{.mode = S_IFDIR | (in.mode & ALLPERMS)},
          in.umask);
  };
  handlers[FUSE_SYMLINK] = [](Incoming& incoming) {
    const std::string target(incoming.request.second_name);
    start(incoming, make, incoming.name(),
          NewFile{.mode = S_IFLNK | ACCESSPERMS, .link_target = target}, mode_t{0});
  };
  handlers[FUSE_LINK] = [](Incoming& incoming) {
    start(incoming, add_link, incoming.arguments<fuse_link_in>().oldnodeid, incoming.name());
  };
  handlers[FUSE_UNLINK] = [](Incoming& incoming) { start(incoming, remove_file, incoming.name()); };
  handlers[FUSE_RMDIR] = [](Incoming& incoming) {
    start(incoming, remove_directory, incoming.name());
  };
  // A RENAME's arguments are the start of a RENAME2's.
  handlers[FUSE_RENAME] = handlers[FUSE_RENAME2] = [](Incoming& incoming) {
    const auto in = incoming.arguments<fuse_rename2_in>();
    start(incoming, move, incoming.name(), in.newdir, std::string(incoming.request.second_name),
          in.flags);
  };
  handlers[FUSE_OPENDIR] = [](Incoming& incoming) { start(incoming, open_directory); };
  handlers[FUSE_READDIRPLUS] = [](Incoming& incoming) {
    start(incoming, read_directory, incoming.arguments<fuse_read_in>());
  };
  handlers[FUSE_RELEASEDIR] = [](Incoming& incoming) {
    MountState& mount = incoming.mount;
    if (const auto open = mount.listings.extract(incoming.arguments<fuse_release_in>().fh)) {
      mount.files.directory_reader.close(*open.mapped().listing);
    }
    incoming.responder.error(0);
  };
}

}  // namespace rpcrdma::mount
