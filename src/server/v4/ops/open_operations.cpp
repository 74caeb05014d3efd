// OPEN, OPEN_DOWNGRADE and CLOSE (RFC 8881 §18.16, §18.18, §18.2), and the use of their stateids.

#include "server/exports/pseudo_fs.hpp"
#include "server/service/dispatch.hpp"
#include "server/v4/ops/attributes.hpp"
#include "server/v4/ops/families.hpp"
#include "server/v4/ops/state_operations.hpp"

namespace rpcrdma::server::v4 {
namespace {

using state::Verdict;
using storage::Scrutiny;

/// The file that an OPEN means, before it is judged.
struct Candidate {
  wire::FileHandle handle;
  Scrutiny scrutiny = Scrutiny::full;
  wire::ChangeInfo change;
  wire::Bitmap set;

  /// To be made once nobody is known to deny the open.
  std::optional<storage::AttributeChanges> changes;
};

Status check_open(const wire::Open::Arguments& arguments) {
  using wire::OpenClaimType;
  const std::uint32_t access = arguments.share_access & ~(wire::kWantMask | wire::kWantLaterMask);
  if (access == 0 || access > wire::kShareBoth || arguments.share_deny > wire::kShareBoth ||
      (arguments.share_access & wire::kWantMask) > wire::kWantCancel) {
    return Status::inval;
  }
  if (arguments.claim == OpenClaimType::null) {
    return check_name(arguments.name);
  }
  if (arguments.claim == OpenClaimType::fh || arguments.claim == OpenClaimType::previous) {
    return arguments.create && arguments.claim == OpenClaimType::fh ? Status::inval : Status::ok;
  }
  const bool names_delegation = arguments.claim == OpenClaimType::delegate_cur ||
                                arguments.claim == OpenClaimType::deleg_cur_fh;
  return names_delegation ? Status::bad_stateid : Status::notsupp;
}

Verdict<Candidate> find_by_name(Compound& call, const std::string& name) {
  const auto found = call.store.lookup(call.caller, call.current.bytes(), name);
  // RFC 8881 §18.16.4 wants WRONG_TYPE, which the Linux client makes EIO. After SYMLINK it looks
  // the name up, and opens a FIFO or a device by itself.
  if (found && found->file && found->file->attributes.type > storage::FileType::directory) {
    return Status::symlink;
  }
  if (found && found->file) {
    const std::uint64_t change = found->directory.change;
    return Candidate{.handle = wire::FileHandle(found->file->handle),
                     .change = {true, change, change}};
  }
  if (found) {
    return Status::noent;
  }
  // It may be a pseudo directory, or a name that leads into another export.
  const auto file =
      storage::NameSpace(call.store, call.caller).step_down(call.current.bytes(), name);
  return file ? Status::isdir : directory_failure(call, call.current, file.error());
}

storage::NewFile::IfExists if_exists(wire::CreateMode mode) {
  using IfExists = storage::NewFile::IfExists;
  if (mode == wire::CreateMode::unchecked) {
    return IfExists::reuse;
  }
  return mode == wire::CreateMode::guarded ? IfExists::fail : IfExists::match_verifier;
}

/// Of all that an unchecked create asks for, only a size of zero applies to a file that exists.
Verdict<Candidate> reuse(Verdict<Candidate> found, const Settings& settings) {
  if (found && settings.changes.size == 0U) {
    found->changes = storage::AttributeChanges{.size = 0};
    found->set = {wire::Attribute::size};
  }
  return found;
}

Verdict<Candidate> create_by_name(Compound& call, const std::string& name,
                                  const wire::CreateHow& creation) {
  const auto settings = settings_from(creation.attributes);
  if (!settings) {
    return settings.error();
  }
  const bool is_exclusive = creation.mode >= wire::CreateMode::exclusive;
  if (is_exclusive && !settings->set.without(kSettableInExclusiveCreate).empty()) {
    return Status::inval;
  }
  // Creating flushes the file and its directory, and needs the right to change the export.
  if (creation.mode == wire::CreateMode::unchecked) {
    if (auto found = find_by_name(call, name); found || found.error() != Status::noent) {
      return reuse(found, *settings);
    }
  }
  storage::NewFile wanted{.attributes = settings->changes,
                          .umask = settings->umask,
                          .if_exists = if_exists(creation.mode),
                          .verifier = creation.createverf};
  wanted.attributes.size.reset();
  const auto made = call.store.create(call.caller, call.current.bytes(), name, wanted);
  if (!made) {
    return directory_failure(call, call.current, made.error());
  }
  Candidate file{.handle = wire::FileHandle(made->file.handle),
                 .change = change_of(made->directory)};
  if (!made->is_new && !is_exclusive) {
    return reuse(file, *settings);
  }
  file.scrutiny = made->is_new ? Scrutiny::none : Scrutiny::owner_passes;
  file.set = settings->set;
  storage::AttributeChanges rest;
  if (settings->changes.size.value_or(0) > 0) {
    rest.size = settings->changes.size;
  }
  if (is_exclusive) {
    // This tells the client where the verifier is, so that it sets those itself.
    file.set = file.set | wire::Bitmap{wire::Attribute::time_access, wire::Attribute::time_modify};
    rest.uid = settings->changes.uid;
    rest.gid = settings->changes.gid;
  }
  if (rest.size || rest.uid || rest.gid) {
    file.changes = rest;
  }
  return file;
}

Verdict<Candidate> find_candidate(Compound& call, const wire::Open::Arguments& arguments) {
  if (arguments.claim != wire::OpenClaimType::null) {
    // The mode may have changed since a reclaimed open was first allowed.
    const bool reclaims = arguments.claim == wire::OpenClaimType::previous;
    return Candidate{call.current.handle, reclaims ? Scrutiny::owner_passes : Scrutiny::full};
  }
  return arguments.create ? create_by_name(call, arguments.name, *arguments.create)
                          : find_by_name(call, arguments.name);
}

/// Judges the open, makes its changes, and fills in the rest of the request.
Verdict<storage::Attributes> prepare_open(Compound& call, const Candidate& file,
                                          state::OpenRequest& request) {
  const bool resizes = file.changes && file.changes->size;
  const auto access =
      static_cast<storage::Access>(request.access | (resizes ? wire::kShareWrite : 0));
  auto opened = call.store.open_file(call.caller, file.handle.bytes(), access, file.scrutiny);
  if (!opened) {
    return open_failure(opened.error());
  }
  request.file = storage::as_text(file.handle.bytes());
  request.hold = std::move(opened->hold);
  request.lane = opened->attributes.file_system;
  request.inode = opened->attributes.inode;
  if (!file.changes) {
    return opened->attributes;
  }
  state::OpenRequest changing = request;
  changing.access = static_cast<std::uint32_t>(access);
  const Status status =
      call.keeper.change([&](state::Tables& tables) { return state::may_open(tables, changing); });
  if (status != Status::ok) {
    return status;
  }
  call.caller.open = access;
  const auto changed =
      call.store.change_attributes(call.caller, file.handle.bytes(), *file.changes);
  return changed ? Verdict<storage::Attributes>(changed->after) : to_status(changed.error());
}

/// A client that has said what it wants is told why it gets nothing (§18.16.3).
wire::OpenDelegation no_delegation(std::uint32_t access) {
  using Reason = wire::WhyNoDelegation;
  const std::uint32_t wish = access & wire::kWantMask;
  if (wish == 0) {
    return {};
  }
  const Reason refusal = wish == wire::kWantCancel ? Reason::cancelled : Reason::not_supp_ftype;
  return {.type = wire::DelegationType::none_ext,
          .why = wish == wire::kWantNoDeleg ? Reason::not_wanted : refusal};
}

void note_unheld(Compound& call, const state::OpenRequest& request) {
  call.keeper.refusals().write(
      call.caller.peer, "too_many_open_files",
      std::string("a file that it opened will go stale if it is removed, because ") +
          (request.hold ? "this address has" : "all clients together have") +
          " too many open; raise RLIMIT_NOFILE");
}

wire::Open::Results open_file(Compound& call, const wire::Open::Arguments& arguments) {
  if (const Status status = check_open(arguments); status != Status::ok) {
    return {.status = status};
  }
  // A client that opens by a handle in its cache must learn that the name now leads elsewhere.
  call.caller.has_it_open = false;
  state::OpenRequest request{.owner = {call.seat->client, arguments.owner.name},
                             .access = arguments.share_access & wire::kShareBoth,
                             .deny = arguments.share_deny,
                             .reclaim = arguments.claim == wire::OpenClaimType::previous,
                             .caller = call.caller,
                             .name = arguments.name};
  // Asked first, so that an open that must wait creates nothing.
  const Status status =
      call.keeper.change([&](state::Tables& tables) { return state::may_open(tables, request); });
  if (status != Status::ok) {
    return {.status = noting_limit(call, status)};
  }
  call.must_run_once = call.must_run_once || arguments.create;
  const auto file = find_candidate(call, arguments);
  const auto attributes = file ? prepare_open(call, *file, request) : file.error();
  if (!attributes) {
    return {.status = attributes.error()};
  }
  bool is_held = false;
  const auto opened = call.keeper.change([&](state::Tables& tables) {
    const auto verdict = state::open(tables, request);
    is_held = verdict && tables.files.at(request.file).hold;
    return verdict;
  });
  if (!opened) {
    return {.status = noting_limit(call, opened.error())};
  }
  if (!is_held) {
    note_unheld(call, request);
  }
  call.keeper.save_records(request.deny == 0 ? std::optional(call.seat->client) : std::nullopt);
  call.current = {file->handle, *attributes, *opened};
  return {.stateid = *opened,
          .cinfo = file->change,
          .rflags = wire::kOpenResultLocktypePosix | wire::kOpenResultMayNotifyLock,
          .attrset = file->set,
          .delegation = no_delegation(arguments.share_access)};
}

wire::StateidResults downgrade_open(Compound& call, wire::OpenDowngrade::Arguments arguments) {
  arguments.stateid = resolve(call.current, arguments.stateid);
  const auto changed = call.keeper.change([&](state::Tables& tables) {
    return state::downgrade(tables, call.seat->client, key_of(call.current), arguments);
  });
  if (!changed) {
    return {.status = changed.error()};
  }
  return {.stateid = call.current.state = *changed};
}

wire::StateidResults close_file(Compound& call, const wire::Close::Arguments& arguments) {
  const wire::Stateid closing = resolve(call.current, arguments.stateid);
  const Status status = call.keeper.change_and_release([&](state::Tables& tables) {
    return state::close(tables, call.seat->client, key_of(call.current), closing);
  });
  return {status, call.current.state = wire::kInvalidStateid};
}

}  // namespace

Status open_failure(storage::Errno why) {
  if (why.number == ELOOP) {
    return Status::symlink;
  }
  return why.number == EINVAL ? Status::wrong_type : to_status(why);
}

Status check_stateid(Compound& call, const Place& file, const wire::Stateid& state,
                     storage::Access access) {
  const auto opened = call.keeper.change([&](state::Tables& tables) {
    return state::check_io(tables, call.seat->client, key_of(file), resolve(file, state), access,
                           call.caller);
  });
  call.caller.open = opened ? *opened : storage::Access::none;
  return opened ? Status::ok : opened.error();
}

void add_open_operations(Operations& operations) {
  operations.add<wire::Open>(Needs::current, Effect::changes, open_file);
  operations.add_instant<wire::OpenDowngrade>(Needs::current, downgrade_open);
  operations.add<wire::Close>(Needs::current, Effect::looks, close_file);
}

}  // namespace rpcrdma::server::v4
