#pragma once

#include <memory>
#include <random>

#include "client/core/protocol.hpp"
#include "client/core/random.hpp"
#include "client/rpc/transfer_size.hpp"
#include "client/v4/conversions.hpp"
#include "client/v4/state/lease.hpp"

namespace rpcrdma::client::v4 {

/// All that lasts from the first call to the server until the last.
struct Standing {
  Standing(Scheduler& scheduler, Channel& channel, SessionSettings settings)
      : session(scheduler, channel, std::move(settings)),
        state(session),
        lease(channel, session, state) {}

  Session session;
  State state;
  Lease lease;
};

/// What the export's root said of its server.
struct ServerTraits {
  Limits limits;
  wire::Bitmap supported;
  bool takes_side_programs = false;  ///< Those of version 3 for ACLs, with version 4's handles.
};

/// NFS versions 4.1 and 4.2 on a channel, which must outlive it. Each family of operations has a
/// file of its own. Await say_goodbye() before destroying it.
class V4Protocol final : public Protocol {
 public:
  V4Protocol(Channel& channel, std::unique_ptr<Standing> standing, const ServerTraits& traits);

  // protocol.cpp
  Limits limits() const override;
  Features features() const override;
  TimePoint last_heard() const override;
  bool is_server_busy() const override { return session_.busy_log().is_busy(); }
  Async<void> say_goodbye() override { return standing_->lease.end(); }
  void shut_down() override;

  // protocol_properties.cpp
  Pending<Attributes> get_attributes(const Caller& caller, const Handle& file) override;
  Pending<MaybeAttributes> set_attributes(const Caller& caller, const Handle& file,
                                          const AttributeChanges& changes, Fence fence) override;
  Pending<Granted> access(const Caller& caller, const Handle& file, bool is_directory) override;
  Pending<Space> space(const Caller& caller, const Handle& file) override;
  Pending<AclsRead> get_acls(const Caller& caller, const Handle& file) override;
  Pending<MaybeAttributes> set_acls(const Caller& caller, const Handle& file,
                                    const Attributes& attributes, const Acls& acls) override;
  Pending<std::vector<PlainFile>> find_plain(const Caller& caller, const Handle& directory,
                                             std::span<const std::string> names) override;
  Pending<std::string> get_xattr(const Caller& caller, const Handle& file,
                                 std::string_view name) override;
  Pending<std::vector<std::string>> list_xattrs(const Caller& caller, const Handle& file) override;
  Pending<MaybeAttributes> set_xattr(const Caller& caller, const Handle& file,
                                     std::string_view name, std::string_view value,
                                     XattrMode mode) override;
  Pending<MaybeAttributes> remove_xattr(const Caller& caller, const Handle& file,
                                        std::string_view name) override;

  // protocol_names.cpp
  Pending<std::string> read_link(const Caller& caller, const Handle& link) override;
  Pending<Found> lookup(const Caller& caller, const Handle& directory,
                        std::string_view name) override;
  Pending<DirectoryPage> list(const Caller& caller, const Handle& directory, std::uint64_t cookie,
                              std::uint64_t verifier, ListDetail detail) override;
  Pending<Found> make(const Caller& caller, const Handle& directory, std::string_view name,
                      const NewFile& file) override;
  Pending<BothChanged> link(const Caller& caller, const Handle& file, const Handle& directory,
                            std::string_view name) override;
  Pending<MaybeAttributes> remove(const Caller& caller, const Handle& directory,
                                  std::string_view name, bool is_directory) override;
  Pending<BothChanged> rename(const Caller& caller, const Handle& from_directory,
                              std::string_view from_name, const Handle& to_directory,
                              std::string_view to_name) override;

  // protocol_opens.cpp
  Pending<OpenState> open(const Caller& caller, const Handle& file, Rights rights) override;
  Pending<Opened> open_checked(const Caller& caller, const Handle& file, Rights rights) override;
  Pending<OpenedByName> open_by_name(const Caller& caller, const Handle& directory,
                                     std::string_view name, Rights rights) override;
  Async<void> close(const Caller& caller, const Handle& file) override;

  // protocol_contents.cpp
  Pending<DataRead> read(const Caller& caller, const Handle& file, std::uint64_t offset,
                         std::size_t size) override;
  Pending<DataWritten> write(const Caller& caller, const Handle& file, std::uint64_t offset,
                             const Buffer& data, Stability stability, Fence fence) override;
  Pending<Committed> commit(const Caller& caller, const Handle& file) override;
  Pending<std::uint64_t> seek(const Caller& caller, const Handle& file, std::uint64_t offset,
                              SeekTarget target) override;
  Pending<MaybeAttributes> change_space(const Caller& caller, const Handle& file,
                                        SpaceChange change, std::uint64_t offset,
                                        std::uint64_t size, Fence fence) override;
  Pending<Copied> copy(const CopyEnd& source, const CopyEnd& target, std::uint64_t size,
                       Fence fence) override;

  Pending<void> lock(const Caller& caller, const Handle& file, LockOwner owner,
                     RangeLock lock) override {
    return locks_.lock(caller, file, owner, lock);
  }
  Async<void> await_lock_notice(const Caller& caller, const Handle& file, LockOwner owner,
                                Duration limit) override {
    return locks_.await_notice(caller, file, owner, limit);
  }
  Pending<void> unlock(const Caller& caller, const Handle& file, LockOwner owner,
                       LockRange range) override {
    return locks_.unlock(caller, file, owner, range);
  }
  Async<void> release_locks(const Caller& caller, const Handle& file, LockOwner owner) override {
    return locks_.release(caller, file, owner);
  }
  Pending<std::optional<RangeLock>> test_lock(const Caller& caller, const Handle& file,
                                              LockOwner owner, RangeLock lock) override {
    return locks_.test(caller, file, owner, lock);
  }
  void on_lost_locks(LostLocksHandler handler) override { locks_.on_lost(std::move(handler)); }

 private:
  /// The opens that a call reads and writes through. Either may be null, but not both.
  struct Through {
    const Caller* reader = nullptr;
    const Caller* writer = nullptr;
  };

  /// Takes the state ids for reading and for writing.
  using Builder = Function<Compound(const wire::Stateid&, const wire::Stateid&)>;

  /// These two give only an answer whose essential operations worked.
  Pending<Answer> ask(const Caller& caller, Compound& compound);
  Pending<Answer> ask_through(Through through, const Builder& build, Fence fence);

  Pending<Found> create_file(const Caller& caller, const Handle& directory, std::string_view name,
                             const NewFile& file);
  Pending<OpenedByName> open_and_describe(const Caller& caller, const Handle& place,
                                          std::string_view name, Rights rights);
  Pending<Found> take_made(const Caller& caller, const Handle& directory, std::string_view name,
                           Answer answer, wire::ChangeInfo change);
  Pending<DirectoryPage> send_list(const Caller& caller, const Handle& directory,
                                   std::uint64_t cookie, std::uint64_t verifier, ListDetail detail);
  Pending<DataRead> send_read(const Caller& caller, const Handle& file, std::uint64_t offset,
                              std::size_t size);
  Pending<DataWritten> send_write(const Caller& caller, const Handle& file, std::uint64_t offset,
                                  const Buffer& data, Stability stability, Fence fence);
  Pending<Copied> send_copy(const CopyEnd& source, const CopyEnd& target, std::uint64_t size,
                            Fence fence);
  bool suits_side_programs(const Handle& file) const;
  std::size_t page_size() const;

  Channel& channel_;
  std::unique_ptr<Standing> standing_;
  Session& session_;
  Opens& opens_;
  Locks& locks_;
  ServerTraits traits_;
  std::unique_ptr<Protocol> side_programs_;
  TransferSize read_size_;
  TransferSize write_size_;
  std::mt19937_64 verifiers_ = seeded_at_random();
};

}  // namespace rpcrdma::client::v4
