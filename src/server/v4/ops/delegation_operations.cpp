// DELEGRETURN (RFC 8881 §18.6), and the parts of OPEN and GETATTR that concern delegations.

#include "server/v4/ops/delegation_operations.hpp"

#include "server/exports/admission.hpp"
#include "server/lease/lease_table.hpp"
#include "server/v4/ops/registration.hpp"
#include "server/vfs/change_attribute.hpp"

namespace rpcrdma::server::v4 {
namespace {

using NoDelegation = wire::WhyNoDelegation;

/// Only a client that has set a want flag is told why it gets none (§18.16.3).
wire::OpenDelegation no_delegation(std::uint32_t wish, NoDelegation why) {
  return wish == wire::kWantNoPreference
             ? wire::OpenDelegation()
             : wire::OpenDelegation{.type = wire::DelegationType::none_ext, .why = why};
}

/// The kind that goes with the open, or none.
wire::DelegationType delegation_wanted(const wire::Open::Arguments& arguments) {
  using wire::DelegationType;
  using wire::OpenClaimType;
  const std::uint32_t wish = arguments.share_access & wire::kWantMask;
  const bool writes = (arguments.share_access & wire::kShareWrite) != 0;
  if (arguments.claim == OpenClaimType::previous) {
    return arguments.delegate_type == DelegationType::none_ext ? DelegationType::none
                                                               : arguments.delegate_type;
  }
  if ((arguments.claim != OpenClaimType::null && arguments.claim != OpenClaimType::fh) ||
      wish >= wire::kWantNoDeleg || (writes && wish == wire::kWantReadDeleg)) {
    return DelegationType::none;
  }
  return writes ? DelegationType::write : DelegationType::read;
}

NoDelegation why_no_lease(Compound& call, storage::Errno failure) {
  if (failure.number == ENOSPC) {
    call.state_manager.change([](state::Tables& tables) { tables.lacks_delegations = true; });
  }
  return failure.number == EAGAIN ? NoDelegation::contention : NoDelegation::resource;
}

Result<wire::Stateid, NoDelegation> try_to_delegate(Compound& call,
                                                    state::DelegationRequest request,
                                                    const storage::FileStat& found) {
  const auto why = call.state_manager.change([&](state::Tables& tables) {
    request.number = ++tables.last_state;
    return state::why_not_delegate(tables, request);
  });
  if (why) {
    return *why;
  }
  const auto granted =
      call.store.lease(call.caller, call.current_fh.bytes(), {request.client, request.number},
                       request.writes ? storage::Access::write : storage::Access::read);
  if (!granted) {
    return why_no_lease(call, granted.error());
  }
  call.current_fh.attributes = granted->attributes;
  // Before the watch began, the file may have lost the name or the mode that it was opened by.
  if (storage::ChangeStamp::of(found) != storage::ChangeStamp::of(granted->attributes)) {
    return NoDelegation::contention;
  }
  return call.state_manager.change(
      [&](state::Tables& tables) { return state::delegate(tables, request, *granted); });
}

wire::StatusOnly op_delegreturn(Compound& call, const wire::Stateid& given) {
  const wire::Stateid returned = resolve_stateid(call.current_fh, given);
  return {call.state_manager.change_and_release([&](state::Tables& tables) {
    return state::return_delegation(tables, call.slot_ref->client, key_of(call.current_fh),
                                    returned);
  })};
}

}  // namespace

wire::OpenDelegation offer_delegation(Compound& call, const wire::Open::Arguments& arguments,
                                      const storage::FileStat& found, bool may_be_leased) {
  const std::uint32_t wish = arguments.share_access & wire::kWantMask;
  const wire::DelegationType type = delegation_wanted(arguments);
  if (type == wire::DelegationType::none) {
    const auto why =
        wish == wire::kWantNoDeleg ? NoDelegation::not_wanted : NoDelegation::contention;
    return no_delegation(wish, wish == wire::kWantCancel ? NoDelegation::cancelled : why);
  }
  if (!may_be_leased) {
    return no_delegation(wish, NoDelegation::not_supp_ftype);
  }
  state::DelegationRequest request{.client = call.slot_ref->client,
                                   .file = key_of(call.current_fh),
                                   .writes = type == wire::DelegationType::write,
                                   .reclaim = arguments.claim == wire::OpenClaimType::previous,
                                   .opener = call.caller,
                                   .session = call.slot_ref->session,
                                   .granted_by = {call.slot_ref->seqid, call.slot_ref->slot},
                                   .now = std::chrono::steady_clock::now()};
  request.opener.open = static_cast<storage::Access>(arguments.share_access & wire::kShareBoth);
  const auto stateid = try_to_delegate(call, std::move(request), found);
  // With no space to spare the holder flushes at close, so what stat(2) and version 3 see here is
  // as current as without a delegation. With an empty entry it asks us about each user's access.
  return stateid ? wire::OpenDelegation{.type = type, .stateid = *stateid}
                 : no_delegation(wish, stateid.error());
}

state::StatusOr<storage::Access> check_claim(Compound& call, const wire::FileHandle& file,
                                             const wire::Stateid& stateid) {
  return call.state_manager.change([&](state::Tables& tables) -> state::StatusOr<storage::Access> {
    const auto found_state =
        state::find_stateid(tables, call.slot_ref->client, stateid, storage::as_text(file.bytes()));
    if (!found_state || found_state->delegation == nullptr) {
      return found_state ? Status::bad_stateid : found_state.error();
    }
    const storage::NfsCaller& opener = found_state->delegation->grantee->opener;
    return opener.claimed == call.caller.claimed ? opener.open : storage::Access::none;
  });
}

bool must_ask_holder(const Compound& call, const storage::FileStat& file,
                     const wire::Bitmap& wanted) {
  using enum wire::Attribute;
  constexpr wire::Bitmap kOfHolder{change, size, time_modify, time_metadata};
  return call.holder_query ||
         (!(wanted & kOfHolder).empty() && call.store.leases().other_writer(call.caller, file));
}

std::optional<storage::FileStat> as_holder_has_it(Compound& call, storage::FileStat file) {
  const auto holder = call.store.leases().other_writer(call.caller, file);
  const auto query = std::exchange(call.holder_query, nullptr);
  const TimePoint now = std::chrono::steady_clock::now();
  call.state_manager.change([&](state::Tables& tables) {
    if (query && query->size) {
      // The least step, so that the value is passed once the holder's data is here.
      file.change += query->size != file.size ? std::max(query->changes, 1U) : query->changes;
      if (std::exchange(file.size, *query->size) != file.size) {
        file.mtime = file.ctime = storage::wall_clock_now();
      }
    } else if (query && holder) {
      // Later calls do not wait for a holder that gives no answer.
      state::recall_lease(tables, *holder, storage::RecallCause::call, now);
    } else if (holder && call.may_wait) {
      call.holder_query = state::ask_holder(tables, *holder, file.change);
    }
  });
  if (!call.holder_query) {
    return file;
  }
  call.caller.admission.get()->awaited = call.holder_query->answered;
  return std::nullopt;
}

void add_delegation_operations(Operations& operations) {
  operations.add<wire::Delegreturn>(Needs::current, Effect::read_only, op_delegreturn);
}

}  // namespace rpcrdma::server::v4
