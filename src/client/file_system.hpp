#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "client/file_locks.hpp"
#include "client/listing.hpp"
#include "client/node.hpp"
#include "client/open_file.hpp"

namespace rpcrdma::client {

/// A mounted export with the semantics of nfs(5), over any Protocol.
///
/// Use it on the scheduler's thread. Arguments must outlive the operation. Before destroying it,
/// release every file, await shut_down(), and drop every node and listing.
class FileSystem {
 public:
  /// The longest that a name is trusted without the server's word under close-to-open, and in a
  /// cache that all users share.
  static constexpr Duration kNameLifetime = std::chrono::seconds(1);

  FileSystem(Scheduler& scheduler, Protocol& protocol, const Found& root,
             const CacheSettings& settings, std::shared_ptr<Logger> logger,
             WallClock wall_clock = std::chrono::system_clock::now);

  const NodePtr& root() const noexcept { return root_; }
  Limits limits() const { return context_.protocol.limits(); }
  Features features() const { return context_.protocol.features(); }
  TimePoint last_heard() const { return context_.protocol.last_heard(); }

  /// It must outlive shut_down().
  void set_page_cache(PageCache& pages) noexcept { context_.pages = &pages; }

  std::size_t max_nodes() const noexcept { return context_.settings.max_nodes; }

  /// The file id, unless the file is on another of the server's file systems than the root.
  std::uint64_t inode_number(std::uint64_t file_id, std::uint64_t file_system) const;
  std::uint64_t inode_number(const Attributes& file) const {
    return inode_number(file.file_id, file.file_system);
  }

  /// Brings node.attributes() up to date, with the times that earlier writes will have left.
  Pending<void> refresh(const Caller& caller, Node& node);

  /// How long node.attributes() may be used without asking again.
  static Duration attributes_valid_for(const Node& node);

  Pending<void> set_attributes(const Caller& caller, Node& node, const AttributeChanges& changes);

  /// EACCES unless the server grants the caller all of `wanted`.
  Pending<void> check_access(const Caller& caller, Node& node, Rights wanted);

  /// EOPNOTSUPP where there are no ACLs to be had. Setting an empty one removes it.
  Pending<Acls> get_acls(const Caller& caller, Node& node);
  std::optional<Acls> cached_acls(const Node& node) const;
  Pending<void> set_acl(const Caller& caller, Node& node, AclKind kind, const Acl& acl);

  /// Those of the `user.` namespace, named without that prefix.
  Pending<std::string> get_xattr(const Caller& caller, Node& node, std::string_view name);
  Pending<void> set_xattr(const Caller& caller, Node& node, std::string_view name,
                          std::string_view value, XattrMode mode);
  Pending<void> remove_xattr(const Caller& caller, Node& node, std::string_view name);

  /// Empty, too, if the caller may not know or the server has no such thing.
  Pending<std::vector<std::string>> list_xattrs(const Caller& caller, Node& node);
  bool known_to_lack_xattrs(const Node& node) const;

  Pending<std::string> read_link(const Caller& caller, Node& link);
  Pending<Space> space(const Caller& caller, Node& node);

  Pending<NodePtr> lookup(const Caller& caller, Node& directory, std::string_view name);

  /// How long the name, or its absence, may be kept in a cache that checks nobody's rights: zero
  /// unless everyone may search the directory. A change that takes that right away outwaits the
  /// time given.
  Duration share_name(Node& directory, std::string_view name);

  Pending<NodePtr> make(const Caller& caller, Node& directory, std::string_view name,
                        const NewFile& wanted);
  Pending<void> link(const Caller& caller, Node& file, Node& directory, std::string_view name);
  Pending<void> unlink(const Caller& caller, Node& directory, std::string_view name);
  Pending<void> remove_directory(const Caller& caller, Node& directory, std::string_view name);
  Pending<void> rename(const Caller& caller, Node& from_directory, std::string_view from_name,
                       Node& to_directory, std::string_view to_name);

  Pending<std::unique_ptr<Listing>> open_directory(const Caller& caller, Node& directory);

  /// The node for an entry that the listing has just given, or null if it needs a lookup.
  NodePtr node_of(const Listing& listing, const DirectoryEntry& entry);

  /// Both check access. `flags` are those of open(2), O_EXCL and O_TRUNC included.
  Pending<OpenFilePtr> open(const Caller& caller, Node& node, Rights wanted);
  Pending<OpenFilePtr> create(const Caller& caller, Node& directory, std::string_view name,
                              mode_t permissions, int flags);

  /// Short only at the end of the file.
  Pending<Buffer> read(Interruption* interruption, OpenFile& file, std::uint64_t offset,
                       std::size_t size);

  /// With `unstable`, returns once the data is queued.
  Pending<void> write(Interruption* interruption, OpenFile& file, std::uint64_t offset, Buffer data,
                      Stability stability);

  /// Writes at the end of the file, as far as the attribute cache's rules let that be known.
  Pending<void> append(Interruption* interruption, OpenFile& file, Buffer data,
                       Stability stability);

  /// These three see every earlier write. The effect of the last two is on stable storage when they
  /// end. A copy may be short, and is empty only at the end of the source.
  Pending<std::uint64_t> seek(Interruption* interruption, OpenFile& file, std::uint64_t offset,
                              SeekTarget target);
  Pending<void> change_space(Interruption* interruption, OpenFile& file, SpaceChange change,
                             std::uint64_t offset, std::uint64_t size);
  Pending<std::uint64_t> copy(Interruption* interruption, OpenFile& source,
                              std::uint64_t source_offset, OpenFile& target,
                              std::uint64_t target_offset, std::uint64_t size);

  /// Only with Features::locks.
  FileLocks& locks_of(Node& node);

  /// Reports a write that failed after it was queued. Call it before each write whose maker can
  /// hear an error, which a page written back from a mapping cannot.
  static Outcome<void> check_earlier_writes(OpenFile& file);

  /// Puts all of the file's data on stable storage, and reports writes that failed.
  Pending<void> sync(Interruption* interruption, OpenFile& file);

  /// The same for close(2), except that an error stays for whoever else has the descriptor.
  static Pending<void> flush(Interruption* interruption, OpenFile& file);

  /// What remains to be done for the file goes on in the background. That includes giving up the
  /// locks of every owner that locked through it.
  void release(OpenFilePtr file);

  /// Data that was accepted and is not yet on stable storage.
  std::size_t unwritten_bytes() const;

  /// Finishes the background work, and then shuts the protocol down. Data waits for the server
  /// without end, unless limit_patience() is called. Returns the bytes that were given up, and logs
  /// them as `unwritten_data`.
  Async<std::size_t> shut_down();

  /// Has shut_down(), under way or not, give up once the server stays silent for this long from now
  /// on. The shortest limit holds.
  void limit_patience(Duration patience);

 private:
  struct Replacement;

  struct Made {
    NodePtr node;
    OpenState opened = 0;
  };

  struct Patience {
    Duration length;
    TimePoint since;
  };

  bool has_run_out(const Patience& patience) const;
  void log_unwritten(LogLevel level, const char* event, std::string_view fate) const;

  WriteBehind& writes_of(Node& node);
  Failure noted(Node& node, Failure failure);
  Pending<void> fetch_attributes(const Caller& caller, Node& node);
  Pending<void> ask_access(const Caller& caller, Node& node, Rights wanted);
  void note_lost_locks(const Handle& file, std::string_view cause);

  Pending<Acls> fetch_acls(const Caller& caller, Node& node);
  Pending<std::shared_ptr<const KnownAcls>> learn_acls(const Caller& caller, Node& node);
  Pending<void> find_plain_neighbours(const Caller& caller, Node& node);
  Pending<mode_t> mode_for_new_file(const Caller& caller, Node& directory, mode_t mode);

  Duration trust_left(const Node& directory, const NameCache::Name& name) const;
  NameCache::Name* trusted_name(Node& directory, std::string_view name) const;
  NameCache::Name* cached_answer(Node& directory, std::string_view name) const;
  void remember(Node& directory, std::string_view name, Node* node) const;
  Pending<void> prepare_to_share_names(const Caller& caller, Node& directory);
  Async<void> outwait_shared_names(const Caller& caller, Node& directory);
  Pending<NodePtr> ask_lookup(const Caller& caller, Node& directory, std::string_view name);
  Pending<NodePtr> resolve(const Caller& caller, Node& directory, std::string_view name);

  Pending<Made> make_file(const Caller& caller, Node& directory, std::string_view name,
                          const NewFile& wanted);
  Pending<void> remove_name(const Caller& caller, Node& directory, std::string_view name,
                            bool is_directory);
  Pending<void> move_name(const Caller& caller, Node& file, Node& from_directory,
                          std::string_view from_name, Node& to_directory, std::string_view to_name);
  Pending<void> replace_open_file(Interruption* interruption, std::shared_ptr<Replacement> job);
  Async<void> carry_out(std::shared_ptr<Replacement> job);
  Pending<void> hide_and_replace(const Replacement& job);
  Async<void> restore_target(const Replacement& job, const std::string& hidden_name, Failure cause);
  Pending<void> await_replacements(const Caller& caller, Node& directory);
  std::string new_hidden_name(const Node& file);
  Pending<void> await_departures(const Caller& caller, Node& directory);

  Pending<OpenFilePtr> open_and_check(const Caller& caller, Node& node, Rights wanted);
  Pending<OpenFilePtr> open_unchecked(const Caller& caller, Node& node, Rights wanted);
  Async<void> close_refused(Caller caller, Handle file);
  Pending<OpenFilePtr> open_existing(const Caller& caller, Node& directory, std::string_view name,
                                     int flags);
  Pending<void> find_end(Interruption* interruption, OpenFile& file);
  void drop_open(Node& node);
  Async<void> finish_close(OpenFilePtr file);
  Async<void> remove_hidden(NodePtr node, std::unique_ptr<HiddenName> hidden);

  Context context_;
  WriteBudget budget_;
  NodeTable nodes_;
  NodePtr root_;
  Condition names_settled_;
  TimePoint last_stale_;  ///< No name that was confirmed before this is trusted.
  std::optional<Patience> patience_;
  std::uint32_t next_hidden_name_;
};

/// What open(2) with these flags needs.
Rights rights_to_open(int flags) noexcept;

}  // namespace rpcrdma::client
