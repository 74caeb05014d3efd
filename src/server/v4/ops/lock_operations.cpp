// LOCK, LOCKT, LOCKU, FREE_STATEID and TEST_STATEID (RFC 8881 §18.10 to §18.12, §18.38, §18.48).
// The tables detect conflicts between this server's lock-owners, and the kernel detects conflicts
// with all other programs.

#include "server/service/dispatch.hpp"
#include "server/v4/ops/registration.hpp"
#include "server/v4/ops/state_operations.hpp"

namespace rpcrdma::server::v4 {
namespace {

/// Ensures that the mirror has a descriptor that can take the lock. Needs the mirror's mutex.
Status prepare_mirror(Compound& call, const state::LockRequest& request) {
  std::optional<storage::LockableFile>& descriptor = request.mirror->descriptor;
  const bool exclusive = request.wanted.is_exclusive();
  if (descriptor && descriptor->can_take(exclusive)) {
    return Status::ok;
  }
  auto opened =
      call.store.open_for_locks(call.caller, call.current_fh.bytes(),
                                exclusive ? storage::Access::both : storage::Access::read);
  if (!opened) {
    return open_failure(opened.error());
  }
  state::LockMirror next;
  call.state_manager.stored_locks().attach(next, request.file, std::move(*opened));

  // The old descriptor holds only shared locks, so the new one can take them too before the old one
  // is closed.
  const auto held = call.state_manager.change([&](const state::Tables& tables) {
    return state::mirrored_locks(tables, {.file = request.file, .mirror = request.mirror});
  });
  for (const RangeLock& lock : held ? held->all() : std::vector<RangeLock>()) {
    if (const auto other = next.descriptor->take(lock); !other || *other) {
      return Status::delay;
    }
  }
  if (descriptor) {
    (void)descriptor->release({});  // Closing is not enough: the descriptor store has a copy.
  }
  descriptor = std::move(next.descriptor);
  request.mirror->stored = std::move(next.stored);
  request.mirror->has_earlier_locks = next.has_earlier_locks;
  return Status::ok;
}

/// Needs the mirror's mutex.
wire::Lock::Results take_from_kernel(Compound& call, const state::LockRequest& request) {
  if (const Status status = prepare_mirror(call, request); status != Status::ok) {
    return {.status = status};
  }
  const auto other = request.mirror->descriptor->take(request.wanted);
  if (!other) {
    return {.status = to_status(other.error())};
  }
  return call.state_manager.change([&](state::Tables& tables) -> wire::Lock::Results {
    if (*other) {
      state::wait_for_local_lock(tables, request);
      return {.status = Status::denied, .denied = state::conflict_of(**other, {})};
    }
    const auto granted = state::grant_lock(tables, request);
    return granted ? wire::Lock::Results{.stateid = *granted}
                   : wire::Lock::Results{.status = granted.error()};
  });
}

wire::Lock::Results try_lock(Compound& call, const state::LockRequest& request) {
  std::unique_lock mirroring(request.mirror->mutex);
  wire::Lock::Results results = call.state_manager.change(
      [&](state::Tables& tables) { return state::check_lock(tables, request); });
  if (results.status != Status::ok) {
    log_if_at_limit(call, results.status);
    return results;
  }
  call.state_manager.save_records();
  results = take_from_kernel(call, request);
  mirroring.unlock();
  if (results.status != Status::ok) {
    // The kernel may have granted it to an owner who has gone, or hold a descriptor for nothing.
    call.state_manager.change_and_release([&](state::Tables& tables) {
      tables.deferred.releases.push_back({0, request.file, request.mirror, request.wanted.range});
    });
  }
  return results;
}

wire::Lock::Results op_lock(Compound& call, wire::Lock::Arguments arguments) {
  arguments.stateid = resolve_stateid(call.current_fh, arguments.stateid);
  const auto request = call.state_manager.change([&](state::Tables& tables) {
    return state::begin_lock(tables, call.slot_ref->client, key_of(call.current_fh), arguments);
  });
  if (!request) {
    return {.status = request.error()};
  }
  wire::Lock::Results results = try_lock(call, *request);
  if (results.status == Status::ok) {
    call.current_fh.stateid = results.stateid;
  } else if (results.status == Status::denied && arguments.reclaim) {
    results.status = Status::reclaim_conflict;
  }
  return results;
}

/// LOCKT reveals that a file is in use and names a lock-owner, so it is only for callers who could
/// open the file.
bool may_test_locks(Compound& call) {
  if (state::state_on(*call.slot_ref->binding, key_of(call.current_fh)).is_open) {
    return true;
  }
  const auto may = call.store.permissions(call.caller, call.current_fh.bytes());
  return may && (may->read || may->write || may->execute);
}

wire::Lockt::Results op_lockt(Compound& call, const wire::Lockt::Arguments& arguments) {
  const auto range = state::range_of(arguments.offset, arguments.length);
  if (!range) {
    return {.status = range.error()};
  }
  const auto opened =
      call.store.open_for_locks(call.caller, call.current_fh.bytes(), storage::Access::read);
  if (!opened) {
    return {.status = open_failure(opened.error())};
  }
  if (!may_test_locks(call)) {
    return {.status = Status::acces};
  }
  const RangeLock wanted = state::lock_of(*range, arguments.locktype);
  // The holders of read delegations keep their shared locks to themselves.
  if (wanted.is_exclusive() && call.state_manager.change([](const state::Tables& tables) {
        return !state::awaits_locks(tables);
      })) {
    const auto alone =
        call.store.open_file(call.caller, call.current_fh.bytes(), storage::Access::read,
                             storage::PermissionCheck::none, storage::Use::open_for_writing);
    if (!alone) {
      return {.status = to_status(alone.error())};
    }
  }
  auto mirror = std::make_shared<state::LockMirror>();
  auto results =
      call.state_manager.change([&](const state::Tables& tables) -> wire::Lockt::Results {
        if (state::awaits_locks(tables)) {
          return {.status = Status::grace};
        }
        const auto file = tables.files.find(key_of(call.current_fh));
        if (file != tables.files.end() && file->second.mirror) {
          mirror = file->second.mirror;
        }
        const auto conflict = state::find_conflict(
            tables, key_of(call.current_fh), {call.slot_ref->client, arguments.owner.name}, wanted);
        return conflict ? wire::Lockt::Results{Status::denied, *conflict} : wire::Lockt::Results{};
      });
  if (results.status != Status::ok) {
    return results;
  }
  // Test through the mirror: through any other descriptor, the owner's own locks would conflict.
  const std::lock_guard mirroring(mirror->mutex);
  const auto other = (mirror->descriptor ? *mirror->descriptor : *opened).test(wanted);
  if (!other) {
    return {.status = to_status(other.error())};
  }
  return *other ? wire::Lockt::Results{Status::denied, state::conflict_of(**other, {})} : results;
}

wire::StateidResults op_locku(Compound& call, wire::Locku::Arguments arguments) {
  arguments.stateid = resolve_stateid(call.current_fh, arguments.stateid);
  const auto changed = call.state_manager.change_and_release([&](state::Tables& tables) {
    return state::unlock(tables, call.slot_ref->client, key_of(call.current_fh), arguments);
  });
  if (!changed) {
    return {.status = log_if_at_limit(call, changed.error())};
  }
  return {.stateid = call.current_fh.stateid = *changed};
}

wire::StatusOnly op_free_stateid(Compound& call, const wire::Stateid& given) {
  return {call.state_manager.change([&](state::Tables& tables) {
    return state::free_state(tables, call.slot_ref->client,
                             resolve_stateid(call.current_fh, given));
  })};
}

wire::TestStateid::Results op_test_stateid(Compound& call,
                                           const wire::TestStateid::Arguments& arguments) {
  return call.state_manager.change([&](state::Tables& tables) {
    wire::TestStateid::Results results;
    for (const wire::Stateid& given : arguments.stateids) {
      const auto found_state =
          state::find_stateid(tables, call.slot_ref->client, given, std::nullopt);
      results.status_codes.push_back(found_state ? Status::ok : found_state.error());
    }
    return results;
  });
}

}  // namespace

void add_lock_operations(Operations& operations) {
  operations.add<wire::Lock>(Needs::current, Effect::modifies, op_lock);
  operations.add<wire::Lockt>(Needs::current, Effect::read_only, op_lockt);
  operations.add<wire::Locku>(Needs::current, Effect::read_only, op_locku);
  operations.add_nowait<wire::FreeStateid>(Needs::nothing, op_free_stateid);
  operations.add_nowait<wire::TestStateid>(Needs::nothing, op_test_stateid);
}

}  // namespace rpcrdma::server::v4
