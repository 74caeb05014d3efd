#pragma once

#include "client/core/context.hpp"
#include "client/fs/stale_handles.hpp"
#include "client/inode/attribute_revalidator.hpp"
#include "client/protocol/metadata_ops.hpp"

namespace rpcrdma::client {

/// Finds out what a user may do with an inode, from the access cache or with ACCESS.
class AccessChecker {
 public:
  AccessChecker(Context& context, MetadataOps& metadata_ops, StaleHandles& stale_handles,
                AttributeRevalidator& attributes)
      : context_(context),
        metadata_ops_(metadata_ops),
        stale_handles_(stale_handles),
        attributes_(attributes) {}

  /// EACCES unless the server grants the caller all of `wanted`.
  AsyncResult<void> check(const Caller& caller, Inode& inode, Rights wanted);

  /// The same, without looking in the access cache.
  AsyncResult<void> ask_server(const Caller& caller, Inode& inode, Rights wanted);

 private:
  Context& context_;
  MetadataOps& metadata_ops_;
  StaleHandles& stale_handles_;
  AttributeRevalidator& attributes_;
};

}  // namespace rpcrdma::client
