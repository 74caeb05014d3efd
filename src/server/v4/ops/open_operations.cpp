// OPEN, OPEN_DOWNGRADE and CLOSE (RFC 8881 §18.16, §18.18, §18.2), and the use of their stateids.

#include "server/exports/pseudo_fs.hpp"
#include "server/service/dispatch.hpp"
#include "server/v4/ops/attributes.hpp"
#include "server/v4/ops/delegation_operations.hpp"
#include "server/v4/ops/registration.hpp"

namespace rpcrdma::server::v4 {
namespace {

using state::StatusOr;
using storage::PermissionCheck;

/// The file that an OPEN names, before the permission check.
struct Candidate {
  wire::FileHandle handle;
  PermissionCheck permission_check = PermissionCheck::full;
  wire::ChangeInfo change;
  wire::Bitmap set;

  /// Applied once no share reservation is known to deny the open.
  std::optional<storage::AttributeChanges> changes;
  std::optional<storage::FileStat> found;  ///< As it was under its name.
  bool is_new = false;
};

bool claims_delegation(const wire::Open::Arguments& arguments) {
  return arguments.claim == wire::OpenClaimType::delegate_cur ||
         arguments.claim == wire::OpenClaimType::deleg_cur_fh;
}

Status check_open(const wire::Open::Arguments& arguments) {
  using wire::OpenClaimType;
  const std::uint32_t access = arguments.share_access & ~(wire::kWantMask | wire::kWantLaterMask);
  if (access == 0 || access > wire::kShareBoth || arguments.share_deny > wire::kShareBoth ||
      (arguments.share_access & wire::kWantMask) > wire::kWantCancel) {
    return Status::inval;
  }
  if (arguments.claim == OpenClaimType::null || arguments.claim == OpenClaimType::delegate_cur) {
    return check_name(arguments.name);
  }
  if (arguments.claim == OpenClaimType::fh || arguments.claim == OpenClaimType::previous) {
    return arguments.create && arguments.claim == OpenClaimType::fh ? Status::inval : Status::ok;
  }
  return arguments.claim == OpenClaimType::deleg_cur_fh ? Status::ok : Status::notsupp;
}

StatusOr<Candidate> find_by_name(Compound& call, const std::string& name) {
  const auto found = call.store.lookup(call.caller, call.current_fh.bytes(), name);
  // RFC 8881 §18.16.4 wants WRONG_TYPE, which the Linux client makes EIO. After SYMLINK it looks
  // the name up, and opens a FIFO or a device by itself.
  if (found && found->file && found->file->attributes.type > storage::FileType::directory) {
    return Status::symlink;
  }
  if (found && found->file) {
    const std::uint64_t change = found->directory.change;
    return Candidate{.handle = wire::FileHandle(found->file->handle),
                     .change = {true, change, change},
                     .found = found->file->attributes};
  }
  if (found) {
    return Status::noent;
  }
  // It may be a pseudo directory, or a name that leads into another export.
  const auto file =
      storage::PseudoFs(call.store, call.caller).lookup(call.current_fh.bytes(), name);
  return file ? Status::isdir : directory_failure(call, call.current_fh, file.error());
}

storage::NewFile::IfExists if_exists(wire::CreateMode mode) {
  using IfExists = storage::NewFile::IfExists;
  if (mode == wire::CreateMode::unchecked) {
    return IfExists::reuse;
  }
  return mode == wire::CreateMode::guarded ? IfExists::fail : IfExists::match_verifier;
}

/// Of all that an unchecked create asks for, only a size of zero applies to a file that exists.
StatusOr<Candidate> reuse(StatusOr<Candidate> found, const AttributesToSet& to_set) {
  if (found && to_set.changes.size == 0U) {
    found->changes = storage::AttributeChanges{.size = 0};
    found->set = {wire::Attribute::size};
  }
  return found;
}

StatusOr<Candidate> create_by_name(Compound& call, const std::string& name,
                                   const wire::CreateHow& creation) {
  const auto to_set = attributes_to_set(creation.attributes);
  if (!to_set) {
    return to_set.error();
  }
  const bool is_exclusive = creation.mode >= wire::CreateMode::exclusive;
  if (is_exclusive && !to_set->set.without(kSettableInExclusiveCreate).empty()) {
    return Status::inval;
  }
  // Creating flushes the file and its directory, and needs the right to change the export.
  if (creation.mode == wire::CreateMode::unchecked) {
    if (auto found = find_by_name(call, name); found || found.error() != Status::noent) {
      return reuse(found, *to_set);
    }
  }
  storage::NewFile wanted{.attributes = to_set->changes,
                          .umask = to_set->umask,
                          .if_exists = if_exists(creation.mode),
                          .verifier = creation.createverf,
                          .is_for_open = true};
  wanted.attributes.size.reset();
  const auto made = call.store.create(call.caller, call.current_fh.bytes(), name, wanted);
  if (!made) {
    return directory_failure(call, call.current_fh, made.error());
  }
  Candidate file{.handle = wire::FileHandle(made->file.handle),
                 .change = change_info_of(made->directory),
                 .found = made->file.attributes,
                 .is_new = made->is_new};
  if (!made->is_new && !is_exclusive) {
    return reuse(file, *to_set);
  }
  file.permission_check = made->is_new ? PermissionCheck::none : PermissionCheck::owner_override;
  file.set = to_set->set;
  storage::AttributeChanges rest;
  if (to_set->changes.size.value_or(0) > 0) {
    rest.size = to_set->changes.size;
  }
  if (is_exclusive) {
    // This tells the client which attributes hold the create verifier, so that it sets them
    // afterwards.
    file.set = file.set | wire::Bitmap{wire::Attribute::time_access, wire::Attribute::time_modify};
    rest.uid = to_set->changes.uid;
    rest.gid = to_set->changes.gid;
  }
  if (rest.size || rest.uid || rest.gid) {
    file.changes = rest;
  }
  return file;
}

/// The client has let the user open the file already, and its mode may have changed since.
StatusOr<Candidate> find_delegated(Compound& call, const wire::Open::Arguments& arguments) {
  auto file = arguments.claim == wire::OpenClaimType::delegate_cur
                  ? find_by_name(call, arguments.name)
                  : Candidate{call.current_fh.handle};
  const auto allowed =
      file ? check_claim(call, file->handle, arguments.delegate_stateid) : file.error();
  if (!allowed) {
    return allowed.error();
  }
  const auto access = static_cast<storage::Access>(arguments.share_access & wire::kShareBoth);
  file->permission_check =
      includes(*allowed, access) ? PermissionCheck::none : PermissionCheck::owner_override;
  return file;
}

StatusOr<Candidate> find_candidate(Compound& call, const wire::Open::Arguments& arguments) {
  if (claims_delegation(arguments)) {
    return find_delegated(call, arguments);
  }
  if (arguments.claim != wire::OpenClaimType::null) {
    // The mode may have changed since a reclaimed open was first allowed.
    const bool reclaims = arguments.claim == wire::OpenClaimType::previous;
    return Candidate{call.current_fh.handle,
                     reclaims ? PermissionCheck::owner_override : PermissionCheck::full};
  }
  return arguments.create ? create_by_name(call, arguments.name, *arguments.create)
                          : find_by_name(call, arguments.name);
}

storage::Use use_of(const Candidate& file, const state::OpenRequest& request,
                    storage::Access access) {
  if (file.is_new || request.reclaim) {
    return storage::Use::reopen;
  }
  return includes(access, storage::Access::write) || request.deny != 0
             ? storage::Use::open_for_writing
             : storage::Use::open_for_reading;
}

/// Checks permission for the open, passes other clients' delegations, applies its attribute
/// changes, and fills in the rest of the request.
StatusOr<storage::FileStat> prepare_open(Compound& call, const Candidate& file,
                                         state::OpenRequest& request, storage::OpenedFile& kept) {
  const bool resizes = file.changes && file.changes->size;
  const auto access =
      static_cast<storage::Access>(request.access | (resizes ? wire::kShareWrite : 0));
  auto opened = call.store.open_file(call.caller, file.handle.bytes(), access,
                                     file.permission_check, use_of(file, request, access));
  if (!opened) {
    return open_failure(opened.error());
  }
  request.file = storage::as_text(file.handle.bytes());
  kept.pass = std::move(opened->pass);
  kept.may_be_leased = opened->may_be_leased;
  request.hold = std::move(opened->hold);
  request.queue_id = opened->attributes.file_system;
  request.ino = opened->attributes.ino;
  if (!file.changes) {
    return opened->attributes;
  }
  state::OpenRequest changing = request;
  changing.access = static_cast<std::uint32_t>(access);
  const Status status = call.state_manager.change(
      [&](state::Tables& tables) { return state::may_open(tables, changing); });
  if (status != Status::ok) {
    return status;
  }
  call.caller.open = access;
  const auto changed =
      call.store.change_attributes(call.caller, file.handle.bytes(), *file.changes);
  return changed ? StatusOr<storage::FileStat>(changed->after) : to_status(changed.error());
}

void log_unheld(Compound& call, const state::OpenRequest& request) {
  call.state_manager.refusals().write(
      call.caller.peer, "too_many_open_files",
      std::string("a file that it opened will go stale if it is removed, because ") +
          (request.hold ? "this address has" : "all clients together have") +
          " too many open; raise RLIMIT_NOFILE");
}

wire::Open::Results op_open(Compound& call, const wire::Open::Arguments& arguments) {
  if (const Status status = check_open(arguments); status != Status::ok) {
    return {.status = status};
  }
  // A client that opens by a handle in its cache must learn that the name now leads elsewhere.
  if (!claims_delegation(arguments)) {
    call.caller.has_it_open = false;
    call.caller.leased_ino = 0;
  }
  state::OpenRequest request{.owner = {call.slot_ref->client, arguments.owner.name},
                             .access = arguments.share_access & wire::kShareBoth,
                             .deny = arguments.share_deny,
                             .reclaim = arguments.claim == wire::OpenClaimType::previous,
                             .caller = call.caller,
                             .name = arguments.name};
  // Checked first, so that an open that must wait for grace creates nothing.
  const Status status = call.state_manager.change(
      [&](state::Tables& tables) { return state::may_open(tables, request); });
  if (status != Status::ok) {
    return {.status = log_if_at_limit(call, status)};
  }
  call.is_non_idempotent = call.is_non_idempotent || arguments.create;
  const auto file = find_candidate(call, arguments);
  storage::OpenedFile kept;
  const auto attributes = file ? prepare_open(call, *file, request, kept) : file.error();
  if (!attributes) {
    return {.status = attributes.error()};
  }
  bool is_held = false;
  const auto opened = call.state_manager.change([&](state::Tables& tables) {
    const auto verdict = state::open(tables, request);
    is_held = verdict && tables.files.at(request.file).hold;
    return verdict;
  });
  if (!opened) {
    return {.status = log_if_at_limit(call, opened.error())};
  }
  if (!is_held) {
    log_unheld(call, request);
  }
  kept.pass = {};
  call.current_fh = {file->handle, *attributes, *opened};
  wire::OpenDelegation delegation =
      offer_delegation(call, arguments, file->found && !file->changes ? *file->found : *attributes,
                       kept.may_be_leased);
  call.state_manager.save_records(request.deny == 0 ? std::optional(call.slot_ref->client)
                                                    : std::nullopt);
  return {.stateid = *opened,
          .cinfo = file->change,
          .rflags = wire::kOpenResultLocktypePosix | wire::kOpenResultMayNotifyLock,
          .attrset = file->set,
          .delegation = std::move(delegation)};
}

wire::StateidResults op_open_downgrade(Compound& call, wire::OpenDowngrade::Arguments arguments) {
  arguments.stateid = resolve_stateid(call.current_fh, arguments.stateid);
  const auto changed = call.state_manager.change([&](state::Tables& tables) {
    return state::downgrade(tables, call.slot_ref->client, key_of(call.current_fh), arguments);
  });
  if (!changed) {
    return {.status = changed.error()};
  }
  return {.stateid = call.current_fh.stateid = *changed};
}

wire::StateidResults op_close(Compound& call, const wire::Close::Arguments& arguments) {
  const wire::Stateid closing = resolve_stateid(call.current_fh, arguments.stateid);
  const Status status = call.state_manager.change_and_release([&](state::Tables& tables) {
    return state::close(tables, call.slot_ref->client, key_of(call.current_fh), closing);
  });
  return {status, call.current_fh.stateid = wire::kInvalidStateid};
}

}  // namespace

Status open_failure(storage::Errno why) {
  if (why.number == ELOOP) {
    return Status::symlink;
  }
  return why.number == EINVAL ? Status::wrong_type : to_status(why);
}

Status check_stateid(Compound& call, const CompoundFh& file, const wire::Stateid& stateid,
                     storage::Access access) {
  const auto opened = call.state_manager.check_io(
      *call.slot_ref, key_of(file), resolve_stateid(file, stateid), access, call.caller);
  call.caller.open = opened ? *opened : storage::Access::none;
  return opened ? Status::ok : opened.error();
}

void add_open_operations(Operations& operations) {
  operations.add<wire::Open>(Needs::current, Effect::modifies, op_open);
  operations.add_nowait<wire::OpenDowngrade>(Needs::current, op_open_downgrade);
  operations.add<wire::Close>(Needs::current, Effect::read_only, op_close);
}

}  // namespace rpcrdma::server::v4
