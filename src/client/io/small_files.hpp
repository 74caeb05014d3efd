#pragma once

#include <chrono>
#include <cstddef>
#include <list>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "client/dir/dentry_policy.hpp"
#include "client/io/delegated_files.hpp"

namespace rpcrdma::client {

/// The contents of small files that came with their OPEN, until the kernel has read them.
///
/// fetch() gets many files in one call, each with a delegation. Such a file is then opened and read
/// with no call.
class SmallFiles {
 public:
  static constexpr std::size_t kMaxFileSize = std::size_t{64} << 10;

  /// Contents that nobody reads are dropped after this long, and the oldest beyond the budget.
  static constexpr Duration kLifetime = std::chrono::seconds(30);
  static constexpr std::size_t kBudget = std::size_t{32} << 20;

  struct Wanted {
    std::string name;
    InodePtr inode;  ///< What the name is thought to be. It may be null.
  };

  SmallFiles(Context& context, DelegationOps& delegation_ops, InodeTable& inodes,
             DentryPolicy& dentry_policy, DelegatedFiles& delegated)
      : context_(context),
        delegation_ops_(delegation_ops),
        inodes_(inodes),
        dentry_policy_(dentry_policy),
        delegated_(delegated),
        fetch_ended_(context.scheduler),
        timer_(context.scheduler) {}

  /// False while the mount gets no delegations, as on version 3.
  bool can_fetch() const { return delegation_ops_.are_wanted(); }

  /// Whether it is a small regular file that is not cached, delegated or being fetched.
  bool is_worth_fetching(const Inode& inode) const;

  bool is_being_fetched(const Inode& inode) const { return fetching_.contains(inode.nodeid); }

  /// What is left of the budget.
  std::size_t room() const noexcept { return kBudget - bytes_; }

  /// Fetches files of one directory, about eight in each call and one call at a time, and caches
  /// their dentries, attributes and the caller's rights. It gives each name's inode, or null if the
  /// server would not open it. An inode that is not vouched for afterwards got no delegation, and
  /// was fetched in vain. An open of a file in `files` waits for this.
  AsyncResult<std::vector<InodePtr>> fetch(const Caller& caller, Inode& directory,
                                           std::span<const Wanted> files);

  // For opens and reads.

  Async<void> await_fetch(Interruption* interruption, const Inode& inode);

  /// How much an OPEN should read too. It may be zero.
  std::size_t size_to_read(const Inode& inode) const;

  /// Keeps the contents that a call at `asked` has read, once its attributes are cached. Without a
  /// delegation, `is_settled` must say that any later change is sure to show in the attributes.
  void keep(Inode& inode, Buffer contents, std::uint64_t change_attr, LogicalTime asked,
            bool is_settled);

  /// As FileReader::read(), or none if the server must be asked.
  std::optional<Buffer> read(const Inode& inode, ByteRange range);

 private:
  struct Contents {
    InodePtr inode;
    Buffer data;
    std::uint64_t change_attr = 0;
    LogicalTime asked = 0;
    bool is_settled = false;
    TimePoint expires;
  };

  static bool is_current(const Contents& contents);
  InodePtr accept(const Caller& caller, OpenedByName found, LogicalTime asked);
  void drop(NodeId nodeid);
  void expire();

  Context& context_;
  DelegationOps& delegation_ops_;
  InodeTable& inodes_;
  DentryPolicy& dentry_policy_;
  DelegatedFiles& delegated_;
  std::list<Contents> kept_;  ///< The oldest first.
  std::unordered_map<NodeId, std::list<Contents>::iterator> by_inode_;
  std::size_t bytes_ = 0;
  std::unordered_multiset<NodeId> fetching_;
  Condition fetch_ended_;
  Timer timer_;
};

}  // namespace rpcrdma::client
