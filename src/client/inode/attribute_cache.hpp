#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "client/core/context.hpp"
#include "client/inode/known_acls.hpp"

namespace rpcrdma::client {

/// Counts the changes to a file that were not ours, or whose effect we do not know.
using Generation = std::uint32_t;

/// What the server last said about one file: its attributes, its ACLs, and what a few users may do
/// with it.
///
/// Replies come in any order, so each is judged by the ticket that was taken before its call. An
/// old one must never undo a change of ours: a size that went back would hide written data.
class AttributeCache {
 public:
  static constexpr std::size_t kMaxUsers = 8;

  AttributeCache(Context& context, const Attributes& attributes);

  const Attributes& get() const noexcept { return attributes_; }

  /// Zero once they must be fetched again.
  Duration valid_for() const;
  bool fresh() const { return valid_for() > Duration::zero(); }

  /// When the server last gave them.
  TimePoint confirmed() const noexcept { return expires_ - lifetime_; }

  /// Whatever else was learnt about the file holds for as long as this stays the same.
  Generation generation() const noexcept { return generation_; }

  /// Whether the next change is sure to get a new version. A server's clock moves in ticks, so one
  /// that follows the last too closely may not.
  bool next_change_is_visible() const;

  /// Whether the version was seen to move within the last tick. This needs no common clock.
  bool changed_lately() const;

  /// For a name that the server found after `asked`, when its directory had last changed at that
  /// time or later: the generation at which the file is sure to have had the name. It is an old one
  /// if these attributes could be those that the loss of the name has left.
  Generation generation_with_name(LogicalTime asked, timespec directory_changed) const;

  /// Whether the file's file system is known to give each change a version of its own.
  bool has_fine_grained_change_attr() const {
    return context_.fine_grained_file_systems.contains(attributes_.file_system);
  }

  /// Whether they are at least as new as the file was when the ticket was taken.
  bool confirmed_since(LogicalTime time) const noexcept { return time <= confirmed_; }
  void confirm(LogicalTime asked) noexcept { confirmed_ = std::max(confirmed_, asked); }

  /// They are not merely old: something that we did has probably made them wrong.
  bool invalidated() const noexcept { return expires_ == TimePoint(); }

  /// Whether we have changed the file, other than by writing, since the ticket was taken.
  bool changed_since(LogicalTime time) const noexcept { return time < changed_; }

  /// A file never changes its type, so such attributes are another file's. None are taken in.
  bool is_other_file(const Attributes& attributes) const noexcept {
    return ((attributes.mode ^ attributes_.mode) & S_IFMT) != 0;
  }

  /// Takes in the reply to a call that changed nothing. Returns whether it was news.
  bool observe(const MaybeAttributes& attributes, LogicalTime asked);

  /// Takes in the reply to a write that ended at offset `end`, or to a commit.
  void wrote(const MaybeAttributes& attributes, LogicalTime asked, std::uint64_t end);

  /// We changed the file in some other way, or may have.
  void changed(const MaybeAttributes& attributes = std::nullopt);

  /// The same, for a call whose reply a newer one may have overtaken.
  void changed(const MaybeAttributes& attributes, LogicalTime asked);

  /// We took the file's last name, and the server has forgotten it. What is here is all there is.
  void keep_without_links();

  /// Another client may have changed the file. Replies to earlier calls are still taken in, being
  /// newer than what is here, but only a later one is trusted.
  void expire();

  std::optional<Rights> rights(const Credentials& user) const;
  void cache_access(const Credentials& user, Rights rights, LogicalTime asked);

  /// Null unless they are known, as of the attributes.
  const KnownAcls* acls() const noexcept { return acls_.get(); }
  std::shared_ptr<const KnownAcls> share_acls() const { return acls_; }
  void cache_acls(std::shared_ptr<const KnownAcls> acls) { acls_ = std::move(acls); }

 private:
  struct AccessEntry {
    Credentials user;
    Rights rights = 0;
    TimePoint expires;
  };

  bool merge(const Attributes& attributes, LogicalTime asked, bool of_write);
  void store(const Attributes& attributes);
  void note_new_change_attr(const Attributes& attributes);
  void begin_generation();

  Context& context_;
  Attributes attributes_;
  std::vector<AccessEntry> access_cache_;  ///< The oldest first.
  std::shared_ptr<const KnownAcls> acls_;
  Generation generation_ = 0;
  Duration lifetime_{};
  TimePoint expires_;
  TimePoint change_attr_moved_;
  LogicalTime change_attr_stored_ = 0;
  LogicalTime stored_ = 0;
  LogicalTime confirmed_ = 0;
  LogicalTime written_ = 0;
  LogicalTime written_without_attributes_ = 0;  ///< The last write whose reply had no attributes.
  LogicalTime changed_ = 0;
  LogicalTime expired_ = 0;
};

}  // namespace rpcrdma::client
