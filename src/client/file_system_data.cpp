// Opening, reading, writing and closing regular files.

#include <fcntl.h>

#include <algorithm>

#include "client/file_system.hpp"

namespace rpcrdma::client {
namespace {

LateErrors late_errors(const Node& node) {
  return node.writes ? node.writes->errors() : LateErrors{};
}

/// Fails if a write has failed since `told` was last brought up to date.
Outcome<void> tell_late_error(Node& node, std::uint64_t& told) {
  const LateErrors errors = late_errors(node);
  if (std::exchange(told, errors.count) == errors.count) {
    return {};
  }
  node.writes->mark_errors_seen();
  return Failure{errors.latest};
}

/// Lays the extents, in order, over zeroes.
Buffer assemble(Range range, const std::vector<Extent>& extents) {
  if (extents.size() == 1 && extents.front().data.size() == range.end - range.begin) {
    return extents.front().data.share();
  }
  Buffer whole = Buffer::allocate(range.end - range.begin);
  std::ranges::fill(whole.bytes(), std::byte{0});
  for (const Extent& extent : extents) {
    std::ranges::copy(extent.data.bytes(), whole.data() + (extent.offset - range.begin));
  }
  return whole;
}

/// A server keeps a removed file while any client has it open. A name that led to it is old.
bool has_no_name(const Node& node) { return node.cache.get().links == 0; }

bool is_mappable(Rights rights) { return (rights & kMayRead) != 0 && (rights & kMayWrite) != 0; }

OpenFilePtr new_open_file(const Caller& caller, Node& node, Rights wanted, OpenState state) {
  ++node.opens;
  node.mappable_opens += is_mappable(wanted) ? 1U : 0U;
  const ContentStamp stamp{node.cache.get().version, node.cache.get().size};
  const LateErrors earlier = late_errors(node);
  auto file = std::make_shared<OpenFile>();
  file->node = node.shared_from_this();
  file->opener = std::make_shared<const Caller>(Caller{caller.credentials, state});
  file->rights = wanted;
  file->writable = (wanted & kMayWrite) != 0;
  if (node.cache.has_settled()) {
    file->unchanged = node.cached_pages == stamp;
    file->stamp_at_open = stamp;
  }
  file->errors_told_to_write = earlier.count;
  file->errors_past_for_close = earlier.count;
  // As on Linux, an error that nobody has seen goes to whoever syncs next.
  file->errors_told_to_sync = earlier.seen;
  return file;
}

}  // namespace

Rights rights_to_open(int flags) noexcept {
  const bool reads = (flags & O_ACCMODE) != O_WRONLY;
  const bool writes = (flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC) != 0;
  return static_cast<Rights>((reads ? kMayRead : 0) | (writes ? kMayWrite : 0));
}

Pending<OpenFilePtr> FileSystem::open(const Caller& caller, Node& node, Rights wanted) {
  const bool asks = context_.settings.close_to_open || !node.cache.fresh();
  const bool stateful = features().checked_open;
  if (stateful && (asks || (wanted & kMayWrite) != 0)) {
    co_return co_await open_and_check(caller, node, wanted);
  }
  Outcome<void> allowed;
  if (asks) {
    allowed = co_await ask_access(caller, node, wanted);
  } else {
    allowed = co_await check_access(caller, node, wanted);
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

Pending<OpenFilePtr> FileSystem::open_and_check(const Caller& caller, Node& node, Rights wanted) {
  const Ticket asked = context_.ticket();
  const auto opened = co_await context_.protocol.open_checked(caller, node.handle, wanted);
  if (!opened) {
    co_return noted(node, opened.error());
  }
  node.cache.observe(opened->granted.attributes, asked);
  node.cache.grant(caller.credentials, opened->granted.rights, asked);
  Outcome<void> allowed;
  if (has_no_name(node)) {
    allowed = noted(node, Failure{ESTALE});
  } else if ((opened->granted.rights & wanted) != wanted) {
    allowed = Failure{EACCES};
  } else if (!opened->granted.attributes) {
    allowed = co_await fetch_attributes(caller, node);
  }
  if (!allowed) {
    context_.background.spawn(close_refused({caller.credentials, opened->state}, node.handle));
    co_return allowed.error();
  }
  co_return new_open_file(caller, node, wanted, opened->state);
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

Pending<OpenFilePtr> FileSystem::create(const Caller& caller, Node& directory,
                                        std::string_view name, mode_t permissions, int flags) {
  const NewFile file{.mode = S_IFREG | permissions,
                     .exclusive = (flags & O_EXCL) != 0,
                     .open_for = rights_to_open(flags)};
  const auto made = co_await make_file(caller, directory, name, file);
  // Whoever makes a file may use it, whatever its permissions.
  if (made && made->opened != 0) {
    co_return new_open_file(caller, *made->node, file.open_for, made->opened);
  }
  if (made) {
    co_return co_await open_unchecked(caller, *made->node, file.open_for);
  }
  if (made.error().number != EEXIST || file.exclusive) {
    co_return made.error();
  }
  co_return co_await open_existing(caller, directory, name, flags);
}

/// Another client made the name first. ESTALE has the kernel walk the path again.
Pending<OpenFilePtr> FileSystem::open_existing(const Caller& caller, Node& directory,
                                               std::string_view name, int flags) {
  const auto found = co_await ask_lookup(caller, directory, name);
  if (!found) {
    co_return found.error().number == ENOENT ? Failure{ESTALE} : found.error();
  }
  Node& node = **found;
  if (!S_ISREG(node.cache.get().mode)) {
    co_return Failure{ESTALE};
  }
  auto file = co_await open(caller, node, rights_to_open(flags));
  if (file && (flags & O_TRUNC) != 0) {
    const AttributeChanges empty{.size = 0};
    const Outcome<void> truncated = co_await set_attributes(caller, node, empty);
    if (!truncated) {
      release(std::move(*file));
      co_return truncated.error();
    }
  }
  co_return file;
}

Pending<Buffer> FileSystem::read(Interruption* interruption, OpenFile& file, std::uint64_t offset,
                                 std::size_t size) {
  if (file.lost_lock) {
    co_return Failure{EIO};
  }
  Node& node = *file.node;
  const Caller caller = file.caller(interruption);

  // What is not yet committed may be missing at the server, even if it was written there. Take it
  // first: by the time of the reply it may have been committed and dropped.
  const Range wanted{offset, offset + size};
  std::vector<Extent> held;
  std::uint64_t held_end = 0;
  if (node.writes && size > 0) {
    held = node.writes->held(wanted);
    held_end = std::min(node.writes->end(), wanted.end);
  }

  // A reply's memory is scarce, and the next call may have to wait for it. So it is kept only if it
  // has all the data; a server may give that in pieces of any size.
  Buffer data;
  std::uint64_t end = offset;
  for (bool more = size > 0; more;) {
    const std::size_t piece_size = std::min(wanted.end - end, limits().read_size);
    const Ticket asked = context_.ticket();
    auto piece = co_await context_.protocol.read(caller, node.handle, end, piece_size);
    if (!piece) {
      co_return noted(node, piece.error());
    }
    node.cache.observe(piece->attributes, asked);
    const std::size_t start = std::exchange(end, end + piece->data.size()) - offset;
    more = !piece->end_of_file && end < wanted.end;
    if (start == 0) {
      data = more ? Buffer::allocate(size) : piece->data.share();
    }
    if (start > 0 || more) {
      std::ranges::copy(piece->data.bytes(), data.data() + start);
    }
  }
  held.insert(held.begin(), Extent{offset, data.slice(0, end - offset)});
  co_return assemble({offset, std::max(end, held_end)}, held);
}

Pending<void> FileSystem::write(Interruption* interruption, OpenFile& file, std::uint64_t offset,
                                Buffer data, Stability stability) {
  const std::uint64_t max_size = limits().file_size;
  if (offset > max_size || data.size() > max_size - offset) {
    co_return Failure{EFBIG};
  }
  if (barred_by_lost_lock(file)) {
    co_return Failure{EIO};
  }
  if (data.empty()) {
    co_return {};
  }
  WriteBehind& writes = writes_of(*file.node);
  Extent extent{offset, std::move(data), file.opener};
  if (stability == Stability::unstable) {
    co_return co_await writes.write(interruption, std::move(extent));
  }
  const Caller caller = file.caller(interruption);
  co_return co_await writes.write_through(caller, extent);
}

Pending<void> FileSystem::append(Interruption* interruption, OpenFile& file, Buffer data,
                                 Stability stability) {
  AppendOrder& order = writes_of(*file.node).appends();
  const auto place = order.join();
  Outcome<void> outcome = co_await order.await_turn(interruption, place);
  if (outcome) {
    outcome = co_await find_end(interruption, file);
  }
  if (outcome) {
    const std::uint64_t end = file.node->attributes().size;
    outcome = co_await write(interruption, file, end, std::move(data), stability);
  }
  order.leave(place, outcome);
  co_return outcome;
}

/// While data is held, the end is ours to say, and age alone is no reason to wait for the server.
Pending<void> FileSystem::find_end(Interruption* interruption, OpenFile& file) {
  Node& node = *file.node;
  Outcome<void> outcome = co_await node.writes->await_known_size(interruption);
  bool ask = node.cache.invalidated() || (!node.cache.fresh() && node.writes->bytes() == 0);
  for (; outcome && ask; ask = node.cache.invalidated()) {
    const Caller caller = file.caller(interruption);
    outcome = co_await fetch_attributes(caller, node);
  }
  co_return outcome;
}

Outcome<void> FileSystem::check_earlier_writes(OpenFile& file) {
  return tell_late_error(*file.node, file.errors_told_to_write);
}

Pending<void> FileSystem::sync(Interruption* interruption, OpenFile& file) {
  const Outcome<void> stable = co_await file.node->make_stable(interruption);
  if (!stable) {
    co_return stable;
  }
  file.errors_told_to_write = file.errors_past_for_close = late_errors(*file.node).count;
  const Outcome<void> written = tell_late_error(*file.node, file.errors_told_to_sync);
  co_return file.lost_lock ? Failure{EIO} : written;
}

Pending<void> FileSystem::flush(Interruption* interruption, OpenFile& file) {
  const Outcome<void> stable = co_await file.node->make_stable(interruption);
  const LateErrors errors = late_errors(*file.node);
  if (stable && errors.count != file.errors_past_for_close) {
    co_return Failure{errors.latest};
  }
  co_return file.lost_lock ? Failure{EIO} : stable;
}

void FileSystem::release(OpenFilePtr file) {
  const NodePtr node = file->node;
  node->mappable_opens -= is_mappable(file->rights) ? 1U : 0U;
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
