#include "lib/rpc/client/call_table.hpp"

namespace rpcrdma::rpc {

PendingCall& CallTable::add(std::unique_ptr<PendingCall> pending) {
  if (calls_.size() == buckets_.size()) {
    std::vector<ByXid::bucket_type> more(2 * buckets_.size());
    by_xid_.rehash({more.data(), more.size()});
    buckets_.swap(more);
  }
  // XIDs wrap, and one call may wait while four billion others come and go.
  do {
    pending->id = ++last_id_;
    pending->xid = pending->call.xid.value_or(usual_xid(last_id_));
  } while (!by_xid_.insert(*pending).second);
  PendingCall& added = calls_.adopt(std::move(pending));
  if (added.call.xid) {
    chosen_xids_.emplace_hint(chosen_xids_.end(), added.id, added.xid);
  }
  return added;
}

std::unique_ptr<PendingCall> CallTable::remove(PendingCall& pending) {
  by_xid_.erase(by_xid_.iterator_to(pending));
  if (pending.call.xid) {
    chosen_xids_.erase(pending.id);
  }
  return calls_.extract(pending);
}

PendingCall* CallTable::find(CallId id) {
  const auto chosen = chosen_xids_.find(id);
  const auto found = by_xid_.find(chosen != chosen_xids_.end() ? chosen->second : usual_xid(id));
  return found != by_xid_.end() && found->id == id ? &*found : nullptr;
}

}  // namespace rpcrdma::rpc
