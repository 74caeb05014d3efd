#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <span>
#include <string>

#include <set>
#include "client/v4/state/session.hpp"
#include "nfs/v4/opens.hpp"

namespace rpcrdma::client::v4 {

/// A stateid, and the epoch in which it is valid. Its seqid is 0, which means the latest.
struct HeldStateid {
  wire::Stateid value;
  Epoch epoch = 0;  ///< 0 if there is none.

  static HeldStateid of(const wire::Stateid& id, Epoch epoch) { return {{0, id.other}, epoch}; }
  bool operator==(const HeldStateid&) const = default;

  static void fields(auto& self, auto& wire) {
    wire(self.value.other.high, self.value.other.low, self.epoch);
  }
};

/// One open at the server. Each has an open owner of its own, so that no OPEN can merge with
/// another or race with its CLOSE.
struct HeldOpen {
  static void fields(auto& self, auto& wire) {
    wire(self.number, self.file, self.opener, self.access, self.stateid, self.accounted_for,
         self.lost_lock);
  }

  OpenState number = 0;
  FileHandle file;
  Credentials opener;
  std::uint32_t access = 0;
  HeldStateid stateid;
  bool accounted_for = false;  ///< The outcome of its first OPEN is known.
  Epoch refused_in = 0;        ///< The last epoch in which the server refused to reopen it.
  bool lost_lock = false;      ///< A lock in the file was lost while this was open.
  Record saved;                ///< From before its first OPEN until after its CLOSE.
};

using OpenPtr = std::shared_ptr<HeldOpen>;

/// The files that are open at the server.
class Opens {
 public:
  explicit Opens(Session& session);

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

  /// Reopens or upgrades the open, as its opener. `claim` is `fh` or `previous`.
  AsyncResult<Status> reopen(Interruption* interruption, const OpenPtr& open,
                             wire::OpenClaimType claim, const CallOptions& options);

  /// Reclaims every open that is not current, many in a COMPOUND and several of those at once,
  /// since other clients' locks wait for that. It ends early if the session is lost or grace is
  /// over.
  Async<void> reclaim_all(const Caller& task, const CallOptions& options);

  /// The CLOSE is sent a little later, so that one COMPOUND can carry several.
  void close(OpenState number);

  /// Closes all that is left, and ends when the server knows, or at `deadline`.
  Async<void> close_all(TimePoint deadline);

  /// `place` and `name` are as above, until the open is accounted for.
  void save(HeldOpen& open, const FileHandle& place = {}, std::string_view name = {});

  /// For a successor. The first takes the predecessor's opens, and undoes those whose outcome it
  /// never learned. The second closes all but `in_use`.
  void inherit();
  void keep_only(const std::set<OpenState>& in_use);

  OpenPtr find(OpenState number) const;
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
  Async<void> reclaim_from(const Caller& task, std::shared_ptr<Reclaims> reclaims);
  void note(const OpenPtr& open, const wire::Open::Results& results, Epoch epoch);
  std::size_t files_in_a_call() const;
  void send_closes();
  Async<void> close_together(const Caller& task, std::vector<OpenPtr> batch);
  Async<void> undo(const Caller& task, OpenPtr open, FileHandle place, std::string name);
  Async<void> return_delegation(const Caller& task, OpenPtr open, wire::Stateid delegation);

  Session& session_;
  OpenState last_number_ = 0;
  std::map<OpenState, OpenPtr> opens_;
  std::deque<OpenPtr> closing_;
  std::size_t closers_ = 0;
  Timer linger_;
  Condition closed_;
};

}  // namespace rpcrdma::client::v4
