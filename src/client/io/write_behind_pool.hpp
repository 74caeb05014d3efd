#pragma once

#include <cstddef>
#include <cstdint>

#include "client/core/context.hpp"
#include "client/inode/inode.hpp"
#include "client/protocol/data_ops.hpp"

namespace rpcrdma::client {

/// The WriteBehind of every inode on a mount, and the memory budget that they share. It must
/// outlive the inodes.
class WriteBehindPool {
 public:
  WriteBehindPool(Context& context, DataOps& data_ops, MetadataOps& metadata_ops)
      : context_(context),
        data_ops_(data_ops),
        metadata_ops_(metadata_ops),
        server_appends_(context, data_ops),
        budget_(context.scheduler, context.settings.write_behind_size) {}

  /// Makes it on first use.
  WriteBehind& of(Inode& inode);

  bool server_takes_appends() const noexcept { return server_appends_.are_offered(); }

  /// Queues all the data that a predecessor had yet to commit, and starts sending it.
  void inherit(const InodeTable& inodes);

  /// syncfs(2): commits every file. It fails if any write does meanwhile.
  AsyncResult<void> sync_all(Interruption* interruption);

  /// While memory is short, each write waits until all data before it is on stable storage.
  void set_short_of_memory(bool is_short);

  /// Data that was accepted and is not yet on stable storage.
  std::size_t unwritten_bytes() const;
  std::size_t unwritten_files() const noexcept { return budget_.holders.size(); }

  /// All the data that was accepted and could not be written.
  std::uint64_t lost_bytes() const noexcept { return budget_.lost; }

 private:
  Context& context_;
  DataOps& data_ops_;
  MetadataOps& metadata_ops_;
  ServerAppends server_appends_;
  WriteBudget budget_;
};

}  // namespace rpcrdma::client
