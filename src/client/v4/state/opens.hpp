#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>

#include "client/v4/state/delegations.hpp"

namespace rpcrdma::client::v4 {

/// One open at the server. Each has an open owner of its own, so that no OPEN can merge with
/// another or race with its CLOSE. One that was made under a delegation has no stateid until it is
/// claimed.
struct HeldOpen : HeldState {
  static void fields(auto& self, auto& wire) {
    wire(self.number, self.file, self.opener, self.access, self.stateid, self.accounted_for,
         self.lost_lock);
  }

  OpenState number = 0;
  std::uint32_t access = 0;
  bool accounted_for = false;  ///< The outcome of its first OPEN is known.
  Epoch refused_in = 0;        ///< The last epoch in which the server refused to reopen it.
  bool lost_lock = false;      ///< A lock in the file was lost while this was open.

  // Of its first OPEN.
  bool wants_delegation = false;
  std::uint64_t ticket = 0;  ///< See Delegations::ticket().
};

using OpenPtr = std::shared_ptr<HeldOpen>;

/// The files that are open at the server.
class Opens {
 public:
  Opens(Session& session, Releases& releases, Delegations& delegations)
      : session_(session), releases_(releases), delegations_(delegations) {}

  /// Makes the record of an open whose OPEN has not been sent yet.
  OpenPtr prepare(const Caller& caller, Rights rights);

  /// The arguments of an OPEN of the current filehandle.
  static wire::Open::Arguments arguments_for(const HeldOpen& open);
  static Compound& add_open(Compound& compound, const wire::Open::Arguments& arguments);

  /// The fence for the first OPEN of `open`. If the outcome is still unknown when the fence is
  /// released, the server may have opened the file, and is made to close it. `place` is the file's
  /// directory, or the file itself if `name` is empty.
  Fence undo_if_unaccounted(const OpenPtr& open, const FileHandle& place, std::string_view name);

  /// Records the results of a first OPEN.
  void adopt(const OpenPtr& open, const wire::Open::Results& results, Epoch epoch);

  /// The same for an OPEN whose COMPOUND has gone on to close the file, or has failed to.
  void adopt_closed(const OpenPtr& open, const wire::Open::Results& results, Epoch epoch,
                    bool is_closed);

  /// Makes an open that the server does not hear of, under the file's delegation.
  OpenState open_locally(const Caller& caller, const FileHandle& file, Rights rights);

  /// Gives the server those opens, before the delegation is returned (RFC 8881 §10.4.4).
  Async<void> claim_all(const Caller& task, const FileHandle& file, const CallOptions& options);

  /// Reopens or upgrades the open, as its opener. `claim` is `fh` or `previous`.
  AsyncResult<Status> reopen(Interruption* interruption, const OpenPtr& open,
                             wire::OpenClaimType claim, const CallOptions& options);

  /// Reclaims every open that is not current, many in a COMPOUND and several of those at once,
  /// since other clients' locks wait for that. It ends early if the session is lost or grace is
  /// over.
  Async<void> reclaim_all(const Caller& task, const CallOptions& options);

  /// The CLOSE is sent a little later, so that one COMPOUND can carry several.
  void close(OpenState number);

  void close_all();

  /// `place` and `name` are as above, until the open is accounted for.
  void save(HeldOpen& open, const FileHandle& place = {}, std::string_view name = {});

  /// For a successor. The first takes the predecessor's opens, and undoes those whose outcome it
  /// never learned. The second closes all but `in_use`.
  void inherit();
  void keep_only(const std::set<OpenState>& in_use);

  OpenPtr find(OpenState number) const;
  bool is_open(const FileHandle& file) const;
  bool is_current(const HeldStateid& stateid) const { return stateid.epoch == session_.epoch(); }
  const std::map<OpenState, OpenPtr>& all() const noexcept { return opens_; }

 private:
  struct Reclaims;

  /// How many opens succeeded, and the status of the next.
  struct Reopened {
    std::size_t count = 0;
    Status status = Status::ok;
  };

  /// All in the batch have one opener.
  AsyncResult<Reopened> reopen_together(Interruption* interruption, std::span<const OpenPtr> batch,
                                        wire::OpenClaimType claim, const CallOptions& options);
  wire::Open::Arguments arguments_to_reopen(const HeldOpen& open, wire::OpenClaimType claim) const;
  Async<void> reclaim_from(const Caller& task, std::shared_ptr<Reclaims> reclaims);
  void note(const OpenPtr& open, const wire::Open::Results& results, Epoch epoch, bool is_first);
  std::size_t files_in_a_call() const;
  Async<void> undo(const Caller& task, OpenPtr open, FileHandle place, std::string name);
  void add(const OpenPtr& open);

  Session& session_;
  Releases& releases_;
  Delegations& delegations_;
  OpenState last_number_ = 0;
  std::map<OpenState, OpenPtr> opens_;
  std::set<std::pair<std::string_view, OpenState>> by_file_;  ///< Each view is of its open's file.
};

}  // namespace rpcrdma::client::v4
