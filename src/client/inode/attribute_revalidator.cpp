#include "client/inode/attribute_revalidator.hpp"

namespace rpcrdma::client {

AsyncResult<void> AttributeRevalidator::revalidate(const Caller& caller, Inode& inode,
                                                   AnswerSource source) {
  const LogicalTime began = context_.next_time();
  if (inode.writes) {
    const FileResult<void> sent =
        co_await inode.writes->flush(caller.interruption, Stability::unstable);
    if (!sent) {
      co_return sent;
    }
  }
  co_return co_await revalidate_size(
      caller, inode, inode.cache.confirmed_since(began) ? AnswerSource::cache : source);
}

AsyncResult<void> AttributeRevalidator::revalidate_size(const Caller& caller, Inode& inode,
                                                        AnswerSource source) {
  if (source == AnswerSource::cache && inode.cache.fresh()) {
    co_return {};
  }
  co_return co_await confirm_since(caller, inode, context_.next_time());
}

AsyncResult<void> AttributeRevalidator::fetch(const Caller& caller, Inode& inode) {
  const LogicalTime asked = context_.next_time();
  const auto attributes = co_await metadata_ops_.get_attributes(caller, inode.handle);
  // FUSE does not report the open of a FIFO, a socket or an O_PATH descriptor, so those files get
  // no silly rename.
  if (!attributes && attributes.error().number == ESTALE && inode.unlinked) {
    inode.cache.keep_without_links();
    co_return {};
  }
  if (!attributes) {
    co_return stale_handles_.note_error(inode, attributes.error());
  }
  if (inode.cache.is_other_file(*attributes)) {
    co_return stale_handles_.note_error(inode, FileError{ESTALE});
  }
  inode.cache.observe(*attributes, asked);
  co_return {};
}

/// A reply confirms nothing if it cannot be ordered against another that overtook it, so several
/// fetches may be needed.
AsyncResult<void> AttributeRevalidator::confirm_since(const Caller& caller, Inode& inode,
                                                      LogicalTime since) {
  constexpr int kMaxFetches = 8;
  FileResult<void> outcome;
  for (int fetches = 0; outcome && fetches < kMaxFetches && !inode.cache.confirmed_since(since);
       ++fetches) {
    outcome = co_await fetch(caller, inode);
  }
  co_return outcome;
}

Duration attributes_valid_for(const Inode& inode) {
  const bool settled = !inode.writes || inode.writes->reached(Stability::unstable);
  return settled ? inode.cache.valid_for() : Duration::zero();
}

}  // namespace rpcrdma::client
