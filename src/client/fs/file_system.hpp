#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "client/dir/listing.hpp"
#include "client/fs/export_monitor.hpp"
#include "client/inode/inode.hpp"
#include "client/inode/open_file.hpp"
#include "client/locks/file_locks.hpp"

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

  FileSystem(Scheduler& scheduler, Protocol& protocol, const LookupResult& root,
             const CacheSettings& settings, std::shared_ptr<Logger> logger,
             WallClock wall_clock = std::chrono::system_clock::now);

  const InodePtr& root() const noexcept { return root_; }
  Limits limits() const { return context_.protocol.limits(); }
  Features features() const { return context_.protocol.features(); }
  TimePoint last_heard() const { return context_.protocol.last_heard(); }

  /// It must outlive shut_down().
  void set_page_cache(PageCache& pages) noexcept { context_.pages = &pages; }

  std::size_t max_inodes() const noexcept { return context_.settings.max_inodes; }
  bool kernel_checks_access() const noexcept { return context_.settings.kernel_checks_access; }
  const std::string& export_problem() const noexcept { return export_monitor_.problem(); }
  bool is_server_busy() const { return context_.protocol.is_server_busy(); }

  /// The file id, unless the file is on another of the server's file systems than the root.
  std::uint64_t inode_number(std::uint64_t file_id, std::uint64_t file_system) const;
  std::uint64_t inode_number(const Attributes& file) const {
    return inode_number(file.file_id, file.file_system);
  }

  /// Whether an answer may come from the cache.
  enum class Source : std::uint8_t { cache, server };

  /// Brings node.attributes() up to date, with the times that earlier writes will have left.
  AsyncResult<void> refresh(const Caller& caller, Inode& inode, Source source = Source::cache);

  /// The same for the size alone, which needs no wait for those writes.
  AsyncResult<void> refresh_size(const Caller& caller, Inode& inode, Source source = Source::cache);

  /// How long node.attributes() may be used without asking again.
  static Duration attributes_valid_for(const Inode& inode);

  AsyncResult<void> set_attributes(const Caller& caller, Inode& inode,
                                   const AttributeChanges& changes);

  /// EACCES unless the server grants the caller all of `wanted`.
  AsyncResult<void> check_access(const Caller& caller, Inode& inode, Rights wanted);

  /// EOPNOTSUPP where there are no ACLs to be had. Setting an empty one removes it.
  AsyncResult<Acls> get_acls(const Caller& caller, Inode& inode);
  std::optional<Acls> cached_acls(const Inode& inode) const;
  AsyncResult<void> set_acl(const Caller& caller, Inode& inode, AclKind kind, const Acl& acl);

  /// Those of the `user.` namespace, named without that prefix.
  AsyncResult<std::string> get_xattr(const Caller& caller, Inode& inode, std::string_view name);
  AsyncResult<void> set_xattr(const Caller& caller, Inode& inode, std::string_view name,
                              std::string_view value, XattrMode mode);
  AsyncResult<void> remove_xattr(const Caller& caller, Inode& inode, std::string_view name);

  /// Empty, too, if the caller may not know or the server has no such thing.
  AsyncResult<std::vector<std::string>> list_xattrs(const Caller& caller, Inode& inode);
  bool known_to_lack_xattrs(const Inode& inode) const;

  AsyncResult<std::string> read_link(const Caller& caller, Inode& link);
  AsyncResult<Space> space(const Caller& caller, Inode& inode);

  /// `source` is about a name that the cache has as present.
  AsyncResult<InodePtr> lookup(const Caller& caller, Inode& directory, std::string_view name,
                               Source source = Source::cache);
  bool has_cached_name(Inode& directory, std::string_view name) const;

  /// Whether a lookup there can be refused or time out.
  bool lookup_may_fail(const Inode& directory) const;

  /// How long the name of `named`, or its absence if that is null, may be kept by the kernel.
  /// Zero unless everyone may search the directory. If the kernel checks nobody's rights, a change
  /// that takes that right away outwaits the time given.
  Duration share_name(Inode& directory, std::string_view name, const Inode* named);

  AsyncResult<InodePtr> make(const Caller& caller, Inode& directory, std::string_view name,
                             const NewFile& wanted);
  AsyncResult<void> link(const Caller& caller, Inode& file, Inode& directory,
                         std::string_view name);
  AsyncResult<void> unlink(const Caller& caller, Inode& directory, std::string_view name);
  AsyncResult<void> remove_directory(const Caller& caller, Inode& directory, std::string_view name);
  AsyncResult<void> rename(const Caller& caller, Inode& from_directory, std::string_view from_name,
                           Inode& to_directory, std::string_view to_name);

  AsyncResult<std::unique_ptr<Listing>> open_directory(const Caller& caller, Inode& directory);

  /// The node for an entry that the listing has just given, or null if it needs a lookup.
  InodePtr inode_of(const Listing& listing, const DirectoryEntry& entry);

  /// All three check access. `flags` are those of open(2), O_EXCL and O_TRUNC included.
  AsyncResult<OpenFilePtr> open(const Caller& caller, Inode& inode, Rights wanted);
  AsyncResult<OpenFilePtr> open(const Caller& caller, Inode& directory, std::string_view name,
                                Rights wanted);
  AsyncResult<OpenFilePtr> create(const Caller& caller, Inode& directory, std::string_view name,
                                  mode_t permissions, int flags);

  /// For a file that has just been opened: ESTALE if it has lost a name that share_name() gave
  /// for it. That costs a call only if the file has changed since.
  AsyncResult<void> check_shared_names(const Caller& caller, Inode& inode);

  /// It sees every write that came before its end. Short only at the end of the file.
  AsyncResult<Buffer> read(Interruption* interruption, OpenFile& file, std::uint64_t offset,
                           std::size_t size);

  /// With `unstable`, the data is queued at once, and it returns when there is room for more.
  AsyncResult<void> write(Interruption* interruption, OpenFile& file, std::uint64_t offset,
                          Buffer data, Stability stability);

  /// The same for pages of a shared mapping, which may have been changed through any open.
  AsyncResult<void> write_back(Interruption* interruption, OpenFile& file, std::uint64_t offset,
                               Buffer data);

  /// Writes at the end of the file, as far as the attribute cache's rules let that be known, and
  /// gives that offset.
  AsyncResult<std::uint64_t> append(Interruption* interruption, OpenFile& file, Buffer data,
                                    Stability stability);

  /// Waits until the server has the file's data, if only in memory, and reports writes that failed.
  static AsyncResult<void> await_written(Interruption* interruption, OpenFile& file);

  /// These three see every earlier write. The effect of the last two is on stable storage when they
  /// end. A copy may be short, and is empty only at the end of the source.
  AsyncResult<std::uint64_t> seek(Interruption* interruption, OpenFile& file, std::uint64_t offset,
                                  SeekTarget target);
  AsyncResult<void> change_space(Interruption* interruption, OpenFile& file, SpaceChange change,
                                 std::uint64_t offset, std::uint64_t size);
  AsyncResult<std::uint64_t> copy(Interruption* interruption, OpenFile& source,
                                  std::uint64_t source_offset, OpenFile& target,
                                  std::uint64_t target_offset, std::uint64_t size);

  /// Only with Features::locks.
  FileLocks& locks_of(Inode& inode);

  /// Reports a write that failed after it was queued. Call it before each write whose maker can
  /// hear an error, which a page written back from a mapping cannot.
  static FileResult<void> check_earlier_writes(OpenFile& file);

  /// Puts all of the file's data on stable storage, and reports writes that failed.
  AsyncResult<void> sync(Interruption* interruption, OpenFile& file);

  /// The same for close(2), except that an error stays for whoever else has the descriptor.
  static AsyncResult<void> flush(Interruption* interruption, OpenFile& file);

  /// The same as sync() for every file, as syncfs(2) is. It fails if any write does meanwhile.
  AsyncResult<void> sync_all(Interruption* interruption);

  /// While memory is short, each write waits until all data before it is on stable storage.
  void set_short_of_memory(bool is_short);

  /// What remains to be done for the file goes on in the background. That includes giving up the
  /// locks of every owner that locked through it.
  void release(OpenFilePtr file);

  /// Data that was accepted and is not yet on stable storage.
  std::size_t unwritten_bytes() const;

  /// Finishes the background work, and then shuts the protocol down. Data waits for the server
  /// without end, unless limit_patience() is called. Returns the bytes that failed meanwhile or
  /// were given up, and logs the latter as `unwritten_data`.
  Async<std::size_t> shut_down();

  /// Has shut_down(), under way or not, give up once the server stays silent for this long from now
  /// on. The shortest limit holds.
  void limit_patience(Duration patience);

 private:
  struct Replacement;

  struct Made {
    InodePtr inode;
    OpenState opened = 0;
  };

  struct Patience {
    Duration length;
    TimePoint since;
  };

  bool has_run_out(const Patience& patience) const;
  void log_unwritten(LogLevel level, const char* event, std::string_view fate) const;

  WriteBehind& writes_of(Inode& inode);
  FileError noted(Inode& inode, FileError failure);
  AsyncResult<void> fetch_attributes(const Caller& caller, Inode& inode);
  AsyncResult<void> confirm_attributes(const Caller& caller, Inode& inode, LogicalTime since);
  AsyncResult<void> ask_access(const Caller& caller, Inode& inode, Rights wanted);
  void note_owner(const Caller& maker, const Attributes& made);
  void note_lost_locks(const FileHandle& file, std::string_view cause);

  AsyncResult<Acls> fetch_acls(const Caller& caller, Inode& inode);
  AsyncResult<std::shared_ptr<const KnownAcls>> learn_acls(const Caller& caller, Inode& inode);
  AsyncResult<void> find_plain_neighbours(const Caller& caller, Inode& inode);
  AsyncResult<mode_t> mode_for_new_file(const Caller& caller, Inode& directory, mode_t mode);

  Duration trust_left(const Inode& directory, const DentryCache::Dentry& name) const;
  DentryCache::Dentry* trusted_name(Inode& directory, std::string_view name) const;
  DentryCache::Dentry* cached_answer(Inode& directory, std::string_view name) const;
  void remember(Inode& directory, std::string_view name, Inode* inode) const;
  void remember_found(Inode& directory, std::string_view name, Inode* inode, LogicalTime asked,
                      timespec directory_changed) const;
  void note_shared_name(Inode& file, Inode& directory, std::string_view name,
                        Generation generation) const;
  bool is_open_to_all(const Inode& directory) const;
  bool names_need_guarding() const noexcept;
  AsyncResult<void> prepare_to_share_names(const Caller& caller, Inode& directory);
  Async<void> outwait_shared_names(const Caller& caller, Inode& directory);
  AsyncResult<InodePtr> ask_lookup(const Caller& caller, Inode& directory, std::string_view name);
  AsyncResult<InodePtr> resolve(const Caller& caller, Inode& directory, std::string_view name);

  AsyncResult<Made> make_file(const Caller& caller, Inode& directory, std::string_view name,
                              const NewFile& wanted);
  AsyncResult<void> remove_name(const Caller& caller, Inode& directory, std::string_view name,
                                bool is_directory);
  AsyncResult<void> move_name(const Caller& caller, Inode& file, Inode& from_directory,
                              std::string_view from_name, Inode& to_directory,
                              std::string_view to_name);
  AsyncResult<void> replace_open_file(Interruption* interruption, std::shared_ptr<Replacement> job);
  Async<void> carry_out(std::shared_ptr<Replacement> job);
  AsyncResult<void> hide_and_replace(const Replacement& job);
  Async<void> restore_target(const Replacement& job, const std::string& hidden_name,
                             FileError cause);
  std::string new_hidden_name(const Inode& file);
  AsyncResult<void> remove_unhidden(const Caller& caller, Inode& file, AsyncResult<void> removal);
  AsyncResult<void> await_zero(const Caller& caller, const std::size_t& count);

  AsyncResult<OpenFilePtr> open_counted(const Caller& caller, Inode& inode, Rights wanted);
  AsyncResult<OpenFilePtr> accept_open(const Caller& caller, Inode& inode, Rights wanted,
                                       const Opened& opened, LogicalTime asked);
  AsyncResult<OpenFilePtr> open_in_one_call(const Caller& caller, Inode& directory,
                                            std::string_view name, Rights wanted);
  AsyncResult<OpenFilePtr> open_unchecked(const Caller& caller, Inode& inode, Rights wanted);
  Async<void> close_refused(Caller caller, FileHandle file);
  AsyncResult<OpenFilePtr> open_existing(const Caller& caller, Inode& directory,
                                         std::string_view name, int flags);
  FileResult<void> check_write(const OpenFile& file, std::uint64_t offset, std::size_t size) const;
  AsyncResult<void> find_end(Interruption* interruption, OpenFile& file);
  void drop_open(Inode& inode);
  Async<void> finish_close(OpenFilePtr file);
  Async<void> remove_hidden(InodePtr inode, std::unique_ptr<SillyName> silly_name);

  Context context_;
  WriteBudget budget_;
  InodeTable inodes_;
  InodePtr root_;
  ExportMonitor export_monitor_{context_, root_->handle};
  Condition names_settled_;
  bool has_seen_mapped_ids_ = false;
  TimePoint last_stale_;  ///< No name that was confirmed before this is trusted.
  std::optional<Patience> patience_;
  std::uint32_t next_hidden_name_;
};

/// What open(2) with these flags needs.
Rights rights_to_open(int flags) noexcept;

}  // namespace rpcrdma::client
