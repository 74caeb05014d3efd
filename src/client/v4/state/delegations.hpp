#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <list>
#include <memory>
#include <string_view>
#include <unordered_map>

#include "client/protocol/delegation_ops.hpp"
#include "client/v4/state/releases.hpp"

namespace rpcrdma::client::v4 {

class Delegations;

/// One delegation, from its grant until the reply to its DELEGRETURN.
struct HeldDelegation final : Delegation, HeldState {
  enum class Phase : std::uint8_t {
    held,
    claiming,   ///< The server is being told of the opens and locks that were made under it.
    returning,  ///< Its stateid is no longer used.
  };

  explicit HeldDelegation(Delegations& table) noexcept : owner(table) {}

  Duration trusted_for() const override;
  bool is_write() const override { return writes; }
  bool came_with(OpenState state) const override { return granted_with == state; }
  OpenState open_locally(const Caller& caller, Rights rights) override;
  void give_back() override;

  /// `access` is that of an open, or of a lock or a call.
  bool covers(std::uint32_t access) const noexcept {
    return writes || (access & wire::kShareWrite) == 0;
  }

  Delegations& owner;
  OpenState granted_with = 0;
  Phase phase = Phase::held;
  bool writes = false;
  bool is_revoked = false;  ///< The server has rejected its stateid.
  TimePoint last_closed;
  std::list<HeldDelegation*>::iterator place;  ///< While it is `held`.
};

/// The mount's delegations (RFC 8881 §10.2 and §10.4): it takes grants, says when they can be
/// trusted, and returns them.
///
/// Whenever a recall could have been missed, all of them are returned.
class Delegations {
 public:
  using HeldPtr = std::shared_ptr<HeldDelegation>;

  /// Whoever has the opens and locks that a delegation covers.
  class Claimant {
   public:
    virtual OpenState open_locally(const Caller& caller, const HeldDelegation& delegation,
                                   Rights rights) = 0;
    virtual bool is_open(const FileHandle& file) const = 0;

    /// Makes the server hold all of the file's opens and locks.
    virtual Async<void> claim(const Caller& task, const FileHandle& file) = 0;

   protected:
    ~Claimant() = default;
  };

  /// An OPEN's reply, and what was known when the call was made.
  struct Grant {
    const HeldState& open;
    OpenState number = 0;
    const wire::OpenDelegation& delegation;
    Epoch epoch = 0;
    std::uint64_t ticket = 0;
    bool is_wanted = false;
  };

  /// A write delegation is returned about this long after the file's last close. Until then another
  /// client's reader must wait for a recall, and one on the server that will not wait gets EAGAIN.
  static constexpr Duration kUnusedLifetime = std::chrono::milliseconds(500);

  Delegations(Session& session, Releases& releases, Claimant& claimant);

  /// Whether an OPEN should ask for one.
  bool are_wanted() const noexcept;

  /// Take one before each OPEN, for its Grant.
  std::uint64_t ticket() const noexcept { return ended_count_; }
  void note(const Grant& grant);

  /// The file's delegation in any phase, or null.
  HeldPtr find(const FileHandle& file) const;

  /// The same if its stateid may be used for that access, now or once it has been reclaimed.
  HeldPtr find_usable(const FileHandle& file, std::uint32_t access) const;
  bool is_trusted(const FileHandle& file, std::uint32_t access) const;

  /// Call it after the file's last close.
  void note_closed(const FileHandle& file);
  void note_returned(HeldState& state);

  void give_back(HeldDelegation& delegation, Duration linger);
  void give_back_all();

  /// Returns the file's delegation if it is a read delegation, and waits a moment for that.
  Async<void> make_way_for_writer(Interruption* interruption, const FileHandle& file);

  // The callbacks.
  Status recall(const FileHandle& file, const wire::Stateid& stateid);
  void recall_any(std::uint32_t keep, bool reads, bool writes);
  std::optional<DelegationHolder::View> view(const FileHandle& file);

  // For the Lease.
  void set_lease_length(Duration length) noexcept;

  /// With `false`, the server cannot call back or has revoked something.
  void set_sound(bool is_sound);

  /// Call it when a recall may have been lost, as with a connection.
  void doubt();

  /// For a successor: takes the predecessor's delegations, none of which is trusted. Once the opens
  /// and locks are inherited too, give_back_all() returns them.
  void inherit();

  void set_holder(DelegationHolder* holder) noexcept { holder_ = holder; }
  DelegationCounts counts() const noexcept { return {table_.size(), granted_, recalled_}; }

 private:
  friend struct HeldDelegation;

  bool has_ended_since(std::uint64_t ticket, const wire::Stateid& stateid) const;
  void note_ended(const wire::Stateid& stateid);
  void add(const HeldPtr& delegation);
  void save(HeldDelegation& delegation);
  void return_stray(const FileHandle& file, const Credentials& opener, const HeldStateid& stateid);
  Async<void> claim_and_return(const Caller& task, HeldPtr delegation);
  void return_unused();

  Session& session_;
  Releases& releases_;
  Claimant& claimant_;
  DelegationHolder* holder_ = nullptr;
  std::unordered_map<std::string_view, HeldPtr> table_;  ///< Each key is its delegation's file.
  std::list<HeldDelegation*> held_;                      ///< The least recently used first.
  Duration trust_after_renewal_{};
  bool is_sound_ = false;

  /// The latest stateids that were returned, or recalled before we knew them.
  std::deque<wire::StateidOther> ended_;
  std::uint64_t ended_count_ = 0;

  std::deque<std::pair<TimePoint, std::weak_ptr<HeldDelegation>>> unused_;  ///< By their closes.
  Timer unused_timer_;
  Condition returned_;
  std::uint64_t granted_ = 0;
  std::uint64_t recalled_ = 0;
};

}  // namespace rpcrdma::client::v4
