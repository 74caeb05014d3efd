#pragma once

#include <functional>
#include <list>
#include <map>
#include <random>
#include <string>

#include "client/io/extent_map.hpp"
#include "client/protocol/protocol.hpp"
#include "fake_clock.hpp"
#include "nfs/common/lock_set.hpp"

namespace rpcrdma::client {

/// A server in memory. Calls and replies are each delayed at random, so they overtake one another,
/// and a call that is given up still runs. It fails the test if two that conflict are in flight.
class FakeServer final : public Protocol,
                         public MetadataOps,
                         public DirectoryOps,
                         public OpenOps,
                         public DataOps,
                         public LockOps,
                         public AclOps,
                         public XattrOps,
                         public ExtentOps {
 public:
  struct File {
    Attributes attributes;
    std::string data;    ///< Or a link's target.
    std::string stable;  ///< What a restart leaves.
    std::map<std::string, FileHandle, std::less<>> names;
    Acls acls;
    std::map<LockOwner, LockSet> locks;
    std::map<std::string, std::string, std::less<>> xattrs;
  };

  static constexpr std::size_t kTransferSize = 4096;

  FakeServer(FakeClock& clock, std::uint64_t seed);

  LookupResult root() const { return {"1", files.at("1").attributes}; }
  File& top() { return files.at("1"); }
  File& file(std::string_view name) { return files.at(top().names.find(name)->second); }
  FileHandle add(File& directory, std::string_view name, const NewFile& file);
  void drop_name(File& directory, std::string_view name);
  MaybeAttributes touch(File& file);
  void restart();
  void revoke_locks(std::string_view name);

  std::map<FileHandle, File> files;
  std::map<std::string, int> calls;  ///< How many of each have been made.
  std::size_t most_in_flight = 0;

  std::map<OpenState, Rights> opens;

  // The script.
  Features offered;
  std::map<std::string, int> errors;  ///< The calls that fail, and how.
  std::string stalled;                ///< The call that does not get through, or "all".
  std::optional<Duration> timeout;
  std::size_t page_entries = 3;
  bool lists_backwards = false;
  bool short_transfers = false;
  bool omits_attributes = false;
  bool reads_omit_attributes = false;  ///< As on version 4.

  /// Makes the next call that changes a name run twice, and this in between.
  std::function<void()> between_two_runs;

  /// Runs once the next lookup has found its file, and before that reads the attributes.
  std::function<void()> within_a_lookup;

  // Every operation works on the same files, so this one class implements all the interfaces.
  MetadataOps& metadata_ops() override { return *this; }
  DirectoryOps& directory_ops() override { return *this; }
  OpenOps& open_ops() override { return *this; }
  DataOps& data_ops() override { return *this; }
  LockOps& lock_ops() override { return *this; }
  AclOps& acl_ops() override { return *this; }
  XattrOps& xattr_ops() override { return *this; }
  ExtentOps& extent_ops() override { return *this; }

  Limits limits() const override { return {kTransferSize, kTransferSize, std::uint64_t{1} << 40}; }
  TimePoint last_heard() const override { return last_heard_; }
  void shut_down() override { closed_ = true; }
  bool quiet() const { return network_.empty(); }

  AsyncResult<Attributes> get_attributes(const Caller& caller, const FileHandle& file) override;
  AsyncResult<MaybeAttributes> set_attributes(const Caller& caller, const FileHandle& file,
                                              const AttributeChanges& changes,
                                              Fence fence) override;
  AsyncResult<AccessResult> access(const Caller& caller, const FileHandle& file,
                                   bool is_directory) override;
  AsyncResult<std::string> read_link(const Caller& caller, const FileHandle& link) override;
  AsyncResult<Space> space(const Caller& caller, const FileHandle& file) override;
  AsyncResult<LookupResult> lookup(const Caller& caller, const FileHandle& directory,
                                   std::string_view name) override;
  AsyncResult<DirectoryPage> list(const Caller& caller, const FileHandle& directory,
                                  std::uint64_t cookie, std::uint64_t cookie_verifier,
                                  ListDetail detail) override;
  AsyncResult<AclsRead> get_acls(const Caller& caller, const FileHandle& file) override;
  AsyncResult<MaybeAttributes> set_acls(const Caller& caller, const FileHandle& file,
                                        const Attributes& attributes, const Acls& acls) override;
  AsyncResult<std::vector<PlainFile>> find_plain(const Caller& caller, const FileHandle& directory,
                                                 std::span<const std::string> names) override;
  AsyncResult<LookupResult> make(const Caller& caller, const FileHandle& directory,
                                 std::string_view name, const NewFile& file) override;
  AsyncResult<BothChanged> link(const Caller& caller, const FileHandle& file,
                                const FileHandle& directory, std::string_view name) override;
  AsyncResult<MaybeAttributes> remove(const Caller& caller, const FileHandle& directory,
                                      std::string_view name, bool is_directory) override;
  AsyncResult<BothChanged> rename(const Caller& caller, const FileHandle& from_directory,
                                  std::string_view from_name, const FileHandle& to_directory,
                                  std::string_view to_name) override;
  AsyncResult<OpenState> open(const Caller& caller, const FileHandle& file, Rights rights) override;
  Async<void> close(const Caller& caller, const FileHandle& file) override;
  AsyncResult<DataRead> read(const Caller& caller, const FileHandle& file, std::uint64_t offset,
                             std::size_t size) override;
  AsyncResult<DataWritten> write(const Caller& caller, const FileHandle& file, std::uint64_t offset,
                                 const Buffer& data, Stability stability, Fence fence) override;
  AsyncResult<Committed> commit(const Caller& caller, const FileHandle& file) override;

  Features features() const override { return offered; }
  AsyncResult<Opened> open_checked(const Caller& caller, const FileHandle& file,
                                   Rights rights) override;
  AsyncResult<void> lock(const Caller& caller, const FileHandle& file, LockOwner owner,
                         RangeLock lock) override;
  Async<void> await_lock_notice(const Caller& caller, const FileHandle& file, LockOwner owner,
                                Duration limit) override;
  AsyncResult<void> unlock(const Caller& caller, const FileHandle& file, LockOwner owner,
                           LockRange range) override;
  Async<void> release_locks(const Caller& caller, const FileHandle& file, LockOwner owner) override;
  AsyncResult<std::optional<RangeLock>> test_lock(const Caller& caller, const FileHandle& file,
                                                  LockOwner owner, RangeLock lock) override;
  void on_lost_locks(LostLocksHandler handler) override { lost_locks_ = std::move(handler); }
  AsyncResult<std::uint64_t> seek(const Caller& caller, const FileHandle& file,
                                  std::uint64_t offset, SeekTarget target) override;
  AsyncResult<MaybeAttributes> change_space(const Caller& caller, const FileHandle& file,
                                            SpaceChange change, std::uint64_t offset,
                                            std::uint64_t size, Fence fence) override;
  AsyncResult<Copied> copy(const CopyEnd& source, const CopyEnd& target, std::uint64_t size,
                           Fence fence) override;
  AsyncResult<std::vector<std::string>> list_xattrs(const Caller& caller,
                                                    const FileHandle& file) override;
  AsyncResult<MaybeAttributes> set_xattr(const Caller& caller, const FileHandle& file,
                                         std::string_view name, std::string_view value,
                                         XattrMode mode) override;

 private:
  template <typename Value>
  using Work = std::function<FileResult<Value>(File&)>;
  template <typename Value>
  struct Exchange;

  template <typename Value>
  AsyncResult<Value> call(std::string name, const Caller& caller, FileHandle file, Work<Value> work,
                          Fence fence = nullptr);
  template <typename Value>
  Async<void> deliver(std::shared_ptr<Exchange<Value>> exchange);
  template <typename Value>
  Work<Value> perhaps_twice(Work<Value> work);

  Fence claim(const FileHandle& file, ByteRange range, Fence fence);
  Duration delay();
  OpenState new_open(Rights rights);
  Attributes attributes_of(File& file);

  FakeClock& clock_;
  std::mt19937_64 random_;
  TaskGroup network_;
  std::list<std::pair<FileHandle, ByteRange>> claims_;
  TimePoint last_heard_;
  WriteVerifier write_verifier_ = 1;
  std::uint64_t last_id_ = 1;
  OpenState last_open_ = 0;
  LostLocksHandler lost_locks_;
  bool closed_ = false;
};

}  // namespace rpcrdma::client
