// Opening, creating and closing regular files.

#include <fcntl.h>

#include "client/fs/file_system.hpp"

namespace rpcrdma::client {
namespace {

/// How often an open by name starts again because another client changed the name under it.
constexpr int kMostNameRaces = 32;

/// A server keeps a removed file while any client has it open. A name that led to it is old.
bool has_no_name(const Node& node) { return node.cache.get().links == 0; }

OpenFilePtr new_open_file(const Caller& caller, Node& node, Rights wanted, OpenState state) {
  const LateErrors earlier = node.late_errors();
  auto file = std::make_shared<OpenFile>();
  file->node = node.shared_from_this();
  file->opener = std::make_shared<const Caller>(Caller{caller.credentials, state});
  file->rights = wanted;
  file->writable = (wanted & kMayWrite) != 0;
  file->lock_losses = node.lock_losses;
  file->errors_told_to_write = earlier.count;
  file->errors_past_for_close = earlier.count;
  // As on Linux, an error that nobody has seen goes to whoever syncs next.
  file->errors_told_to_sync = earlier.seen;
  ++node.opens;
  node.mappable_opens += file->is_mappable() ? 1U : 0U;
  return file;
}

}  // namespace

Rights rights_to_open(int flags) noexcept {
  const bool reads = (flags & O_ACCMODE) != O_WRONLY;
  const bool writes = (flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC) != 0;
  return static_cast<Rights>((reads ? kMayRead : 0) | (writes ? kMayWrite : 0));
}

Pending<OpenFilePtr> FileSystem::open(const Caller& caller, Node& node, Rights wanted) {
  const Outcome<void> settled = co_await await_zero(caller, node.removals);
  if (!settled) {
    co_return settled.error();
  }
  ++node.opens;  // From here on, an unlink must hide the file.
  auto file = co_await open_counted(caller, node, wanted);
  drop_open(node);
  co_return file;
}

Pending<OpenFilePtr> FileSystem::open_counted(const Caller& caller, Node& node, Rights wanted) {
  const Ticket asked = context_.ticket();
  const bool asks = context_.settings.close_to_open || !node.cache.fresh();
  const bool stateful = features().checked_open;
  if (stateful && (asks || (wanted & kMayWrite) != 0)) {
    const auto opened = co_await context_.protocol.open_checked(caller, node.handle, wanted);
    if (!opened) {
      co_return noted(node, opened.error());
    }
    node.cache.observe(opened->granted.attributes, asked);
    auto file = co_await accept_open(caller, node, wanted, *opened, asked);
    if (file && has_no_name(node)) {
      release(std::move(*file));
      co_return noted(node, Failure{ESTALE});
    }
    co_return file;
  }
  Outcome<void> allowed;
  if (asks) {
    allowed = co_await ask_access(caller, node, wanted);
  } else {
    allowed = co_await check_access(caller, node, wanted);
  }
  if (allowed && asks) {
    allowed = co_await confirm_attributes(caller, node, asked);
  }
  if (allowed && has_no_name(node)) {
    allowed = noted(node, Failure{ESTALE});
  }
  if (!allowed) {
    co_return allowed.error();
  }
  // `nocto` promises that a cached file is read with no call, so the server is not told.
  if (stateful) {
    co_return new_open_file(caller, node, wanted, 0);
  }
  co_return co_await open_unchecked(caller, node, wanted);
}

/// Judges what the server has opened, and closes it if it will not do.
Pending<OpenFilePtr> FileSystem::accept_open(const Caller& caller, Node& node, Rights wanted,
                                             const Opened& opened, Ticket asked) {
  node.cache.grant(caller.credentials, opened.granted.rights, asked);
  Outcome<void> allowed;
  if (!S_ISREG(node.cache.get().mode)) {
    allowed = Failure{EIO};
  } else if ((opened.granted.rights & wanted) != wanted) {
    allowed = Failure{EACCES};
  } else {
    allowed = co_await confirm_attributes(caller, node, asked);
  }
  if (!allowed) {
    context_.background.spawn(close_refused({caller.credentials, opened.state}, node.handle));
    co_return allowed.error();
  }
  co_return new_open_file(caller, node, wanted, opened.state);
}

Async<void> FileSystem::close_refused(Caller caller, Handle file) {
  co_await context_.protocol.close(caller, file);
}

Pending<OpenFilePtr> FileSystem::open_unchecked(const Caller& caller, Node& node, Rights wanted) {
  const auto state = co_await context_.protocol.open(caller, node.handle, wanted);
  if (!state) {
    co_return noted(node, state.error());
  }
  co_return new_open_file(caller, node, wanted, *state);
}

Pending<OpenFilePtr> FileSystem::open_in_one_call(const Caller& caller, Node& directory,
                                                  std::string_view name, Rights wanted) {
  const Ticket asked = context_.ticket();
  const auto found =
      co_await context_.protocol.open_by_name(caller, directory.handle, name, wanted);
  if (!found) {
    co_return found.error();
  }
  directory.names().forget(name);
  const NodePtr node = nodes_.intern(found->handle, *found->opened.granted.attributes, asked);
  co_return co_await accept_open(caller, *node, wanted, found->opened, asked);
}

/// ESTALE if the name is not a regular file's.
Pending<OpenFilePtr> FileSystem::open(const Caller& caller, Node& directory, std::string_view name,
                                      Rights wanted) {
  Outcome<OpenFilePtr> file = co_await open_in_one_call(caller, directory, name, wanted);
  // A lookup also tells what a failure was about, since servers differ on other types of file.
  for (int races = 0; !file && races < kMostNameRaces; ++races) {
    const auto found = co_await ask_lookup(caller, directory, name);
    if (!found || !S_ISREG((*found)->cache.get().mode)) {
      co_return found ? Failure{ESTALE} : found.error();
    }
    file = co_await open(caller, **found, wanted);
    if (!file && file.error().number != ESTALE) {
      break;
    }
  }
  co_return file;
}

Pending<OpenFilePtr> FileSystem::create(const Caller& caller, Node& directory,
                                        std::string_view name, mode_t permissions, int flags) {
  const NewFile wanted{.mode = S_IFREG | permissions,
                       .exclusive = (flags & O_EXCL) != 0,
                       .open_for = rights_to_open(flags)};
  for (int races = 0; races < kMostNameRaces; ++races) {
    const auto made = co_await make_file(caller, directory, name, wanted);
    // Whoever makes a file may use it, whatever its permissions.
    if (made && made->opened != 0) {
      co_return new_open_file(caller, *made->node, wanted.open_for, made->opened);
    }
    if (made) {
      co_return co_await open_unchecked(caller, *made->node, wanted.open_for);
    }
    if (made.error().number != EEXIST || wanted.exclusive) {
      co_return made.error();
    }
    auto file = co_await open_existing(caller, directory, name, flags);
    if (file || file.error().number != ENOENT) {
      co_return file;
    }
  }
  co_return Failure{ESTALE};
}

/// Another client made the name first. ESTALE has the kernel walk the path again.
Pending<OpenFilePtr> FileSystem::open_existing(const Caller& caller, Node& directory,
                                               std::string_view name, int flags) {
  auto file = co_await open(caller, directory, name, rights_to_open(flags));
  if (file && (flags & O_TRUNC) != 0) {
    const AttributeChanges empty{.size = 0};
    const Outcome<void> truncated = co_await set_attributes(caller, *(*file)->node, empty);
    if (!truncated) {
      release(std::move(*file));
      co_return truncated.error();
    }
  }
  co_return file;
}

void FileSystem::release(OpenFilePtr file) {
  const NodePtr node = file->node;
  if (file->is_mappable()) {
    --node->mappable_opens;
    node->lost_mappable_opens -= file->lock_losses != node->lock_losses ? 1U : 0U;
  }
  if (node->locks) {
    node->locks->release_through(*file);
  }
  context_.background.spawn(finish_close(std::move(file)));
  drop_open(*node);
}

/// Data can be left after close(2): from a mapping, or because the close was interrupted.
Async<void> FileSystem::finish_close(OpenFilePtr file) {
  if (file->writable) {
    (void)co_await file->node->make_stable(nullptr);
  }
  if (file->node->locks) {
    co_await file->node->locks->await_unused(*file);
  }
  if (file->opener->open_state != 0 || !features().checked_open) {
    co_await context_.protocol.close(*file->opener, file->node->handle);
  }
}

}  // namespace rpcrdma::client
