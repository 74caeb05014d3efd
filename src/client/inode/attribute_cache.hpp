#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "client/core/context.hpp"
#include "client/inode/known_acls.hpp"
#include "client/protocol/delegation_ops.hpp"

namespace rpcrdma::client {

/// Counts the changes to a file that were not ours, or whose effect we do not know.
using Generation = std::uint32_t;

/// The attributes that a successor starts with. It takes them for expired, but gives them to the
/// kernel wherever expired ones would do.
struct SavedAttributes {
  static void fields(auto& self, auto& wire) {
    auto& file = self.attributes;
    wire(file.mode, file.links, file.uid, file.gid, file.size, file.file_id, file.file_system);
  }

  Attributes attributes;
};

/// The attribute cache of one inode, with its ACLs and the ACCESS results of a few users.
///
/// Replies arrive in any order, so each comes with `asked`, the LogicalTime taken before its call.
/// An old reply must never undo a change of ours: a size that went back would hide written data.
class AttributeCache {
 public:
  static constexpr std::size_t kMaxUsers = 8;

  /// `mirror` is a record that begins with SavedAttributes, which are kept up to date.
  AttributeCache(Context& context, const Attributes& attributes, Record* mirror = nullptr);

  const Attributes& get() const noexcept { return attributes_; }

  /// Zero once the attributes must be revalidated.
  Duration valid_for() const;
  bool fresh() const { return valid_for() > Duration::zero(); }

  /// Whether a delegation shows that the attributes are the file's now, however old they are. It
  /// then has all the names that it had at this generation.
  bool is_vouched_for() const { return vouched_for() > Duration::zero(); }

  /// The file's latest delegation, which may have ended, or null. The replies to calls from
  /// `delegated_at()` on came under it.
  const DelegationPtr& delegation() const noexcept { return delegation_; }
  LogicalTime delegated_at() const noexcept { return delegated_at_; }
  void delegate(DelegationPtr delegation, LogicalTime since) {
    delegation_ = std::move(delegation);
    delegated_at_ = since;
  }

  /// When the server last gave the attributes.
  TimePoint confirmed() const noexcept { return expires_ - lifetime_; }

  /// Anything else that is cached about the file is valid while this stays the same.
  Generation generation() const noexcept { return generation_; }

  /// Whether the next change is sure to get a new change attribute. A server's clock moves in
  /// ticks, so a change that follows the last one too closely may not.
  bool next_change_is_visible() const;

  /// Whether the change attribute was seen to move within the last tick. This does not need the two
  /// clocks to agree.
  bool changed_lately() const;

  /// Gives the generation at which the file is sure to have had a name that the server found after
  /// `asked`. The directory's ctime was then at least `directory_changed`. If the cached attributes
  /// could date from after the removal of that name, the result is an older generation.
  Generation generation_with_name(LogicalTime asked, timespec directory_changed) const;

  /// Whether the file system is known to give each change a change attribute of its own.
  bool has_fine_grained_change_attr() const {
    return context_.fine_grained_file_systems.contains(attributes_.file_system);
  }

  /// Whether the attributes are at least as new as the file was at `time`.
  bool confirmed_since(LogicalTime time) const noexcept { return time <= confirmed_; }
  void confirm(LogicalTime asked) noexcept { confirmed_ = std::max(confirmed_, asked); }

  /// Whether the attributes are probably wrong because of something that we did, and not merely
  /// expired.
  bool invalidated() const noexcept { return expires_ == TimePoint(); }

  /// Whether we have changed the file since `time`, other than by writing.
  bool changed_since(LogicalTime time) const noexcept { return time < changed_; }
  bool written_since(LogicalTime time) const noexcept { return time < written_; }

  /// A file never changes its type, so attributes with another type are another file's. They are
  /// never cached.
  bool is_other_file(const Attributes& attributes) const noexcept {
    return ((attributes.mode ^ attributes_.mode) & S_IFMT) != 0;
  }

  /// Merges the reply to a call that changed nothing. Returns false if the reply is older than what
  /// is cached, or than a change of ours.
  bool observe(const MaybeAttributes& attributes, LogicalTime asked);

  /// Merges the reply to a write that ended at offset `end`, or to a commit.
  void wrote(const MaybeAttributes& attributes, LogicalTime asked, std::uint64_t end);

  /// Records that we changed the file in some other way, or may have.
  void changed(const MaybeAttributes& attributes = std::nullopt);

  /// The same, for a call whose reply a newer one may have overtaken.
  void changed(const MaybeAttributes& attributes, LogicalTime asked);

  /// For a file whose last name we removed, and which the server has freed. The cached attributes
  /// stay valid, with no links.
  void keep_without_links();

  /// Expires the attributes, because another client may have changed the file. Replies to earlier
  /// calls are still merged, but only the reply to a later call makes the attributes valid again.
  void expire();

  std::optional<Rights> rights(const Credentials& user) const;
  void cache_access(const Credentials& user, Rights rights, LogicalTime asked);

  /// Null unless the ACLs are cached. They are as old as the attributes.
  const KnownAcls* acls() const noexcept { return acls_.get(); }
  std::shared_ptr<const KnownAcls> share_acls() const { return acls_; }
  void cache_acls(std::shared_ptr<const KnownAcls> acls) { acls_ = std::move(acls); }

 private:
  struct AccessEntry {
    Credentials user;
    Rights rights = 0;
    TimePoint expires;
    LogicalTime asked = 0;
  };

  Duration vouched_for() const;
  bool merge(const Attributes& attributes, LogicalTime asked, bool of_write);
  void store(const Attributes& attributes);
  void note_new_change_attr(const Attributes& attributes);
  void begin_generation();
  void update_mirror();

  Context& context_;
  Record* mirror_;
  Attributes attributes_;
  bool may_precede_change_ = false;  ///< They were asked for before a change of ours had ended.
  std::vector<AccessEntry> access_cache_;  ///< The oldest first.
  std::shared_ptr<const KnownAcls> acls_;
  DelegationPtr delegation_;
  LogicalTime delegated_at_ = 0;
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
