#pragma once

#include <boost/intrusive/unordered_set.hpp>
#include <memory>
#include <vector>

#include "lib/base/recycling.hpp"
#include "lib/rpc/client/pending_call.hpp"

namespace rpcrdma::rpc {

/// Owns a client's calls, oldest first, and gives them their ids and XIDs.
class CallTable {
 public:
  explicit CallTable(Xid first_xid) : first_xid_(first_xid) {}

  /// If the call has chosen an XID, that must not be in use.
  PendingCall& add(std::unique_ptr<PendingCall> pending);
  std::unique_ptr<PendingCall> remove(PendingCall& pending);

  /// An id that find() will never know.
  CallId spare_id() { return ++last_id_; }

  PendingCall* find(CallId id);
  bool has_xid(Xid xid) const { return by_xid_.count(xid) > 0; }

  auto begin() { return calls_.begin(); }
  auto end() { return calls_.end(); }
  auto begin() const { return calls_.begin(); }
  auto end() const { return calls_.end(); }
  std::size_t size() const { return calls_.size(); }

 private:
  struct XidOf {
    using type = Xid;
    Xid operator()(const PendingCall& pending) const { return pending.xid; }
  };
  using ByXid = boost::intrusive::unordered_set<PendingCall, boost::intrusive::base_hook<XidHook>,
                                                boost::intrusive::key_of_value<XidOf>,
                                                boost::intrusive::power_2_buckets<true>>;
  static constexpr std::size_t kFirstBuckets = 64;

  Xid usual_xid(CallId id) const { return first_xid_ + static_cast<Xid>(id); }

  Xid first_xid_;
  CallId last_id_ = 0;
  OwningList<PendingCall, PendingCall> calls_;
  std::vector<ByXid::bucket_type> buckets_{kFirstBuckets};
  ByXid by_xid_{{buckets_.data(), buckets_.size()}};

  /// An id gives its call's XID, and so finds the call, unless the caller chose the XID.
  RecycledMap<CallId, Xid> chosen_xids_;
};

}  // namespace rpcrdma::rpc
