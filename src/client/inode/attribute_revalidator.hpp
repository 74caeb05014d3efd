#pragma once

#include <cstdint>

#include "client/core/context.hpp"
#include "client/fs/stale_handles.hpp"
#include "client/protocol/metadata_ops.hpp"

namespace rpcrdma::client {

/// Whether an answer may come from the cache.
enum class AnswerSource : std::uint8_t { cache, server };

/// Revalidates an inode's cached attributes with GETATTR.
class AttributeRevalidator {
 public:
  AttributeRevalidator(Context& context, MetadataOps& metadata_ops, StaleHandles& stale_handles)
      : context_(context), metadata_ops_(metadata_ops), stale_handles_(stale_handles) {}

  /// Brings Inode::attributes() up to date. Queued writes are sent first, since they move the
  /// times.
  AsyncResult<void> revalidate(const Caller& caller, Inode& inode,
                               AnswerSource source = AnswerSource::cache);

  /// The same for a caller that needs only the size, which is known without sending those writes.
  AsyncResult<void> revalidate_size(const Caller& caller, Inode& inode,
                                    AnswerSource source = AnswerSource::cache);

  /// Sends one GETATTR, whatever is cached.
  AsyncResult<void> fetch(const Caller& caller, Inode& inode);

  /// Fetches until the cached attributes are at least as new as the file was at `since`.
  AsyncResult<void> confirm_since(const Caller& caller, Inode& inode, LogicalTime since);

 private:
  Context& context_;
  MetadataOps& metadata_ops_;
  StaleHandles& stale_handles_;
};

/// How long Inode::attributes() may be used without revalidation. Zero while writes are unanswered.
Duration attributes_valid_for(const Inode& inode);

}  // namespace rpcrdma::client
