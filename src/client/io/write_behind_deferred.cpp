// A change of a new file's times, owner or mode waits for the file's data, and goes in the same
// call. AttributeWriter decides which changes may.
//
// The change is sent after all the data that is held. That gives the same result as the order in
// which they came, since a write takes the modification time out of a change that is waiting.

#include "client/inode/inode.hpp"
#include "client/io/write_behind.hpp"

namespace rpcrdma::client {
namespace {

template <typename Value>
void lay_over(std::optional<Value>& older, const std::optional<Value>& newer) {
  older = newer ? newer : older;
}

}  // namespace

bool WriteBehind::can_defer() const noexcept { return !deferred_ || !deferred_->is_sent; }

void WriteBehind::defer(const Credentials& user, const AttributeChanges& changes) {
  if (!deferred_) {
    deferred_ = std::make_unique<DeferredChange>(context_.scheduler, user);
    deferred_->timer.start(kSendDelay, [this] {
      context_.background.spawn(flush_deferred(inode_.shared_from_this()));
    });
  }
  AttributeChanges& all = deferred_->changes;
  lay_over(all.permissions, changes.permissions);
  lay_over(all.uid, changes.uid);
  lay_over(all.gid, changes.gid);
  lay_over(all.accessed, changes.accessed);
  lay_over(all.modified, changes.modified);
  save_deferred();
  update_budget_and_timer();
}

void WriteBehind::save_deferred() {
  context_.journal().save(deferred_->saved, RecordKind::deferred_change, inode_.nodeid,
                          deferred_->caller.credentials, deferred_->changes);
}

void WriteBehind::apply_deferred(Attributes& attributes) const {
  if (!deferred_) {
    return;
  }
  const AttributeChanges& changes = deferred_->changes;
  const auto time = [](const std::optional<timespec>& wanted, timespec old) {
    return wanted && wanted->tv_nsec != UTIME_NOW ? *wanted : old;
  };
  attributes.mode = (attributes.mode & S_IFMT) | changes.permissions.value_or(attributes.mode);
  attributes.uid = changes.uid.value_or(attributes.uid);
  attributes.gid = changes.gid.value_or(attributes.gid);
  attributes.accessed = time(changes.accessed, attributes.accessed);
  attributes.modified = time(changes.modified, attributes.modified);
}

Async<void> WriteBehind::flush_deferred([[maybe_unused]] std::shared_ptr<Inode> keep_alive) {
  (void)co_await flush(nullptr, Stability::stable);
}

/// Whether a flush wants the change, and no data or call is ahead of it.
bool WriteBehind::is_deferred_due() const {
  return deferred_ && !deferred_->is_sent && committers_ > 0 && bytes() == 0 && in_flight_.empty();
}

/// Sends the change with the last of the data. Unless both are then done, the change stays, to be
/// sent again alone.
AsyncResult<DataWritten> WriteBehind::write_with_deferred(const Extent& extent, Fence fence) {
  const AttributeChanges changes = deferred_->changes;
  const LogicalTime asked = context_.next_time();
  deferred_->is_sent = true;
  auto written = co_await call_write(*extent.writer, extent.offset, extent.data, Stability::stable,
                                     std::move(fence), &changes);
  deferred_->is_sent = false;
  if (written && written->attributes_were_set) {
    inode_.cache.changed(written->attributes, asked);
    if (written->size == extent.data.size() && written->stability == Stability::stable) {
      deferred_.reset();
    }
  }
  co_return written;
}

Async<void> WriteBehind::send_deferred([[maybe_unused]] std::shared_ptr<Inode> keep_alive) {
  const AttributeChanges changes = deferred_->changes;
  const Caller caller = deferred_->caller;
  deferred_->is_sent = true;
  const Change call = [&](Fence fence) {
    return metadata_ops_.set_attributes(caller, inode_.handle, changes, std::move(fence));
  };
  const FileResult<void> outcome = co_await run_change(call);
  if (!outcome) {
    record_writeback_error(0, outcome.error().number);
  }
  deferred_.reset();
  advance();
}

/// On a soft mount, the change fails like queued data behind a call that was given up.
void WriteBehind::give_up_deferred() {
  if (deferred_ && !deferred_->is_sent) {
    deferred_.reset();
    record_writeback_error(0, EIO);
  }
}

}  // namespace rpcrdma::client
