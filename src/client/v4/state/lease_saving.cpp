// A successor is the same client to the server: it has the predecessor's co_ownerid and
// co_verifier, so the server keeps its opens and locks (RFC 8881 §2.4). It settles the old
// session's calls, and then replaces that session as if it had been lost.

#include "client/v4/state/lease.hpp"

namespace rpcrdma::client::v4 {

/// What is saved beside the members that can be saved as they are.
struct Lease::Saved {
  static void fields(auto& self, auto& wire) {
    auto& lease = self.lease;
    wire(lease.co_ownerid_, lease.co_verifier_, lease.scope_of_co_verifier_, lease.client_,
         lease.create_session_sequence_, lease.scope_of_state_, lease.stage_);
    for (auto* const server : {&lease.server_, &lease.first_server_}) {
      wire(server->minor_id, server->major_id, server->scope);
    }
    wire(lease.server_addresses_, lease.trusted_sources_, lease.refused_sources_);
    wire(self.has_session, self.session.high, self.session.low, self.minor_version, self.epoch,
         self.seconds, self.limits.maxrequestsize, self.limits.maxresponsesize,
         self.limits.maxoperations);
  }

  Lease& lease;
  bool has_session = false;
  wire::SessionId session;
  std::uint32_t minor_version = 0;
  Epoch epoch = 0;
  std::int64_t seconds = 0;
  wire::ChannelAttrs limits;
};

void Lease::save() {
  session_.journal().save(
      saved_, RecordKind::lease,
      Saved{*this, latest_session_.has_value(), latest_session_.value_or(wire::SessionId()),
            session_.minor_version(), session_.epoch(), length_ / std::chrono::seconds(1),
            session_.limits()});
}

void Lease::inherit(FileHandle root) {
  saved_ = session_.journal().inherit_one(RecordKind::lease);
  Saved saved{*this};
  saved_.read(saved);
  if (saved.has_session) {
    latest_session_ = saved.session;
  }
  length_ = std::chrono::seconds(saved.seconds);
  root_ = std::move(root);
  recovering_ = is_rejoining_ = true;
  session_.set_minor_version(saved.minor_version);
  session_.inherit(saved.epoch, saved.limits);
  state_.delegations().set_lease_length(length_);
  state_.delegations().inherit();
  state_.opens().inherit();
  state_.locks().inherit();
}

void Lease::take_over() {
  state_.delegations().give_back_all();
  session_.in_background([this](const Caller& task) { return rejoin(task); });
  session_.in_background([this](const Caller& task) { return renew(task); });
}

Async<void> Lease::rejoin(const Caller& task) {
  const FileResult<void> settled =
      co_await session_.journal().await_settled(task.interruption, std::nullopt);
  if (settled) {
    co_await recover(task);
  }
}

}  // namespace rpcrdma::client::v4
