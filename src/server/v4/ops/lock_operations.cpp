// LOCK, LOCKT, LOCKU, FREE_STATEID and TEST_STATEID (RFC 8881 §18.10 to §18.12, §18.38, §18.48).
// The tables keep this server's owners apart, and the kernel keeps them from everyone else.

#include "server/service/dispatch.hpp"
#include "server/v4/ops/families.hpp"
#include "server/v4/ops/state_operations.hpp"

namespace rpcrdma::server::v4 {
namespace {

/// Sees that the mirror has a descriptor that can take the lock. Needs the mirror's mutex.
Status prepare_mirror(Compound& call, const state::LockRequest& request) {
  std::optional<storage::LockableFile>& descriptor = request.mirror->descriptor;
  const bool exclusive = request.wanted.is_exclusive();
  if (descriptor && descriptor->can_take(exclusive)) {
    return Status::ok;
  }
  auto opened = call.store.open_for_locks(
      call.caller, call.current.bytes(), exclusive ? storage::Access::both : storage::Access::read);
  if (!opened) {
    return open_failure(opened.error());
  }
  state::LockMirror next;
  call.keeper.stored_locks().equip(next, request.file, std::move(*opened));

  // The old one holds only shared locks, so the new one can take them too before that goes.
  const auto held = call.keeper.change([&](const state::Tables& tables) {
    return state::mirrored_locks(tables, {.file = request.file, .mirror = request.mirror});
  });
  for (const RangeLock& lock : held ? held->all() : std::vector<RangeLock>()) {
    if (const auto other = next.descriptor->take(lock); !other || *other) {
      return Status::delay;
    }
  }
  if (descriptor) {
    (void)descriptor->release({});  // Closing it would not do, since the store has a copy.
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
  return call.keeper.change([&](state::Tables& tables) -> wire::Lock::Results {
    if (*other) {
      state::wait_for_stranger(tables, request);
      return {.status = Status::denied, .denied = state::conflict_of(**other, {})};
    }
    const auto granted = state::grant_lock(tables, request);
    return granted ? wire::Lock::Results{.stateid = *granted}
                   : wire::Lock::Results{.status = granted.error()};
  });
}

wire::Lock::Results try_lock(Compound& call, const state::LockRequest& request) {
  std::unique_lock mirroring(request.mirror->mutex);
  wire::Lock::Results results =
      call.keeper.change([&](state::Tables& tables) { return state::check_lock(tables, request); });
  if (results.status != Status::ok) {
    noting_limit(call, results.status);
    return results;
  }
  call.keeper.save_records();
  results = take_from_kernel(call, request);
  mirroring.unlock();
  if (results.status != Status::ok) {
    // The kernel may have granted it to an owner who has gone, or hold a descriptor for nothing.
    call.keeper.change_and_release([&](state::Tables& tables) {
      tables.duties.releases.push_back({0, request.file, request.mirror, request.wanted.range});
    });
  }
  return results;
}

wire::Lock::Results lock_range(Compound& call, wire::Lock::Arguments arguments) {
  arguments.stateid = resolve(call.current, arguments.stateid);
  const auto request = call.keeper.change([&](state::Tables& tables) {
    return state::begin_lock(tables, call.seat->client, key_of(call.current), arguments);
  });
  if (!request) {
    return {.status = request.error()};
  }
  wire::Lock::Results results = try_lock(call, *request);
  if (results.status == Status::ok) {
    call.current.state = results.stateid;
  } else if (results.status == Status::denied && arguments.reclaim) {
    results.status = Status::reclaim_conflict;
  }
  return results;
}

/// The answer tells of the file's use, and names an owner. That is for those who could open it.
bool may_test_locks(Compound& call) {
  const bool is_open = call.keeper.change([&](const state::Tables& tables) {
    return state::has_open(tables, call.seat->client, key_of(call.current));
  });
  if (is_open) {
    return true;
  }
  const auto may = call.store.permissions(call.caller, call.current.bytes());
  return may && (may->read || may->write || may->execute);
}

wire::Lockt::Results test_range(Compound& call, const wire::Lockt::Arguments& arguments) {
  const auto range = state::range_of(arguments.offset, arguments.length);
  if (!range) {
    return {.status = range.error()};
  }
  const auto opened =
      call.store.open_for_locks(call.caller, call.current.bytes(), storage::Access::read);
  if (!opened) {
    return {.status = open_failure(opened.error())};
  }
  if (!may_test_locks(call)) {
    return {.status = Status::acces};
  }
  const RangeLock wanted = state::lock_of(*range, arguments.locktype);
  auto mirror = std::make_shared<state::LockMirror>();
  auto results = call.keeper.change([&](const state::Tables& tables) -> wire::Lockt::Results {
    if (state::in_grace(tables)) {
      return {.status = Status::grace};
    }
    const auto file = tables.files.find(key_of(call.current));
    if (file != tables.files.end() && file->second.mirror) {
      mirror = file->second.mirror;
    }
    const auto conflict = state::find_conflict(tables, key_of(call.current),
                                               {call.seat->client, arguments.owner.name}, wanted);
    return conflict ? wire::Lockt::Results{Status::denied, *conflict} : wire::Lockt::Results{};
  });
  if (results.status != Status::ok) {
    return results;
  }
  // Through any other descriptor, the owner's own locks would seem to be in its way.
  const std::lock_guard mirroring(mirror->mutex);
  const auto other = (mirror->descriptor ? *mirror->descriptor : *opened).test(wanted);
  if (!other) {
    return {.status = to_status(other.error())};
  }
  return *other ? wire::Lockt::Results{Status::denied, state::conflict_of(**other, {})} : results;
}

wire::StateidResults unlock_range(Compound& call, wire::Locku::Arguments arguments) {
  arguments.stateid = resolve(call.current, arguments.stateid);
  const auto changed = call.keeper.change_and_release([&](state::Tables& tables) {
    return state::unlock(tables, call.seat->client, key_of(call.current), arguments);
  });
  if (!changed) {
    return {.status = noting_limit(call, changed.error())};
  }
  return {.stateid = call.current.state = *changed};
}

wire::StatusOnly free_stateid(Compound& call, const wire::Stateid& given) {
  return {call.keeper.change([&](state::Tables& tables) {
    return state::free_state(tables, call.seat->client, resolve(call.current, given));
  })};
}

wire::TestStateid::Results test_stateids(Compound& call,
                                         const wire::TestStateid::Arguments& arguments) {
  return call.keeper.change([&](state::Tables& tables) {
    wire::TestStateid::Results results;
    for (const wire::Stateid& given : arguments.stateids) {
      const auto named = state::find_state(tables, call.seat->client, given, std::nullopt);
      results.status_codes.push_back(named ? Status::ok : named.error());
    }
    return results;
  });
}

}  // namespace

void add_lock_operations(Operations& operations) {
  operations.add<wire::Lock>(Needs::current, Effect::changes, lock_range);
  operations.add<wire::Lockt>(Needs::current, Effect::looks, test_range);
  operations.add<wire::Locku>(Needs::current, Effect::looks, unlock_range);
  operations.add_instant<wire::FreeStateid>(Needs::nothing, free_stateid);
  operations.add_instant<wire::TestStateid>(Needs::nothing, test_stateids);
}

}  // namespace rpcrdma::server::v4
