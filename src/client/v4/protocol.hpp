#pragma once

#include <memory>
#include <random>

#include "client/core/random.hpp"
#include "client/protocol/protocol.hpp"
#include "client/rpc/transfer_size.hpp"
#include "client/v4/conversions.hpp"
#include "client/v4/state/lease.hpp"

namespace rpcrdma::client::v4 {

/// All that lasts from the first call to the server until the last.
struct ClientState {
  ClientState(Scheduler& scheduler, AsyncRpcClient& rpc_client, SessionSettings settings)
      : session(scheduler, rpc_client, std::move(settings)),
        state(session),
        lease(rpc_client, session, state) {}

  Session session;
  StateManager state;
  Lease lease;
};

/// What the export's root said of its server.
struct ServerTraits {
  Limits limits;
  wire::Bitmap supported;
  bool takes_side_programs = false;  ///< Those of version 3 for ACLs, with version 4's handles.
};

/// NFS versions 4.1 and 4.2 on a channel, which must outlive it. Each family of operations has a
/// file of its own. Await destroy_server_state() before destroying it.
class V4Protocol final : public Protocol {
 public:
  V4Protocol(AsyncRpcClient& rpc_client, std::unique_ptr<ClientState> client_state,
             const ServerTraits& traits);

  // protocol.cpp
  Limits limits() const override;
  Features features() const override;
  TimePoint last_heard() const override;
  bool is_server_busy() const override { return session_.busy_log().is_busy(); }
  Async<void> destroy_server_state() override { return client_state_->lease.end(); }
  void shut_down() override;

  // protocol_properties.cpp
  AsyncResult<Attributes> get_attributes(const Caller& caller, const FileHandle& file) override;
  AsyncResult<MaybeAttributes> set_attributes(const Caller& caller, const FileHandle& file,
                                              const AttributeChanges& changes,
                                              Fence fence) override;
  AsyncResult<AccessResult> access(const Caller& caller, const FileHandle& file,
                                   bool is_directory) override;
  AsyncResult<Space> space(const Caller& caller, const FileHandle& file) override;
  AsyncResult<AclsRead> get_acls(const Caller& caller, const FileHandle& file) override;
  AsyncResult<MaybeAttributes> set_acls(const Caller& caller, const FileHandle& file,
                                        const Attributes& attributes, const Acls& acls) override;
  AsyncResult<std::vector<PlainFile>> find_plain(const Caller& caller, const FileHandle& directory,
                                                 std::span<const std::string> names) override;
  AsyncResult<std::string> get_xattr(const Caller& caller, const FileHandle& file,
                                     std::string_view name) override;
  AsyncResult<std::vector<std::string>> list_xattrs(const Caller& caller,
                                                    const FileHandle& file) override;
  AsyncResult<MaybeAttributes> set_xattr(const Caller& caller, const FileHandle& file,
                                         std::string_view name, std::string_view value,
                                         XattrMode mode) override;
  AsyncResult<MaybeAttributes> remove_xattr(const Caller& caller, const FileHandle& file,
                                            std::string_view name) override;

  // protocol_names.cpp
  AsyncResult<std::string> read_link(const Caller& caller, const FileHandle& link) override;
  AsyncResult<LookupResult> lookup(const Caller& caller, const FileHandle& directory,
                                   std::string_view name) override;
  AsyncResult<DirectoryPage> list(const Caller& caller, const FileHandle& directory,
                                  std::uint64_t cookie, std::uint64_t cookie_verifier,
                                  ListDetail detail) override;
  AsyncResult<LookupResult> make(const Caller& caller, const FileHandle& directory,
                                 std::string_view name, const NewFile& file) override;
  AsyncResult<BothChanged> link(const Caller& caller, const FileHandle& file,
                                const FileHandle& directory, std::string_view name) override;
  AsyncResult<MaybeAttributes> remove(const Caller& caller, const FileHandle& directory,
                                      std::string_view name, bool is_directory) override;
  AsyncResult<BothChanged> rename(const Caller& caller, const FileHandle& from_directory,
                                  std::string_view from_name, const FileHandle& to_directory,
                                  std::string_view to_name) override;

  // protocol_opens.cpp
  AsyncResult<OpenState> open(const Caller& caller, const FileHandle& file, Rights rights) override;
  AsyncResult<Opened> open_checked(const Caller& caller, const FileHandle& file,
                                   Rights rights) override;
  AsyncResult<OpenedByName> open_by_name(const Caller& caller, const FileHandle& directory,
                                         std::string_view name, Rights rights) override;
  Async<void> close(const Caller& caller, const FileHandle& file) override;

  // protocol_contents.cpp
  AsyncResult<DataRead> read(const Caller& caller, const FileHandle& file, std::uint64_t offset,
                             std::size_t size) override;
  AsyncResult<DataWritten> write(const Caller& caller, const FileHandle& file, std::uint64_t offset,
                                 const Buffer& data, Stability stability, Fence fence) override;
  AsyncResult<Committed> commit(const Caller& caller, const FileHandle& file) override;
  AsyncResult<std::uint64_t> seek(const Caller& caller, const FileHandle& file,
                                  std::uint64_t offset, SeekTarget target) override;
  AsyncResult<MaybeAttributes> change_space(const Caller& caller, const FileHandle& file,
                                            SpaceChange change, std::uint64_t offset,
                                            std::uint64_t size, Fence fence) override;
  AsyncResult<Copied> copy(const CopyEnd& source, const CopyEnd& target, std::uint64_t size,
                           Fence fence) override;

  AsyncResult<void> lock(const Caller& caller, const FileHandle& file, LockOwner owner,
                         RangeLock lock) override {
    return locks_.lock(caller, file, owner, lock);
  }
  Async<void> await_lock_notice(const Caller& caller, const FileHandle& file, LockOwner owner,
                                Duration limit) override {
    return locks_.await_notice(caller, file, owner, limit);
  }
  AsyncResult<void> unlock(const Caller& caller, const FileHandle& file, LockOwner owner,
                           LockRange range) override {
    return locks_.unlock(caller, file, owner, range);
  }
  Async<void> release_locks(const Caller& caller, const FileHandle& file,
                            LockOwner owner) override {
    return locks_.release(caller, file, owner);
  }
  AsyncResult<std::optional<RangeLock>> test_lock(const Caller& caller, const FileHandle& file,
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
  AsyncResult<CompoundResult> ask(const Caller& caller, Compound& compound);
  AsyncResult<CompoundResult> ask_through(Through through, const Builder& build, Fence fence);

  AsyncResult<LookupResult> create_file(const Caller& caller, const FileHandle& directory,
                                        std::string_view name, const NewFile& file);
  AsyncResult<OpenedByName> open_with_attributes(const Caller& caller, const FileHandle& place,
                                                 std::string_view name, Rights rights);
  AsyncResult<LookupResult> take_made(const Caller& caller, const FileHandle& directory,
                                      std::string_view name, CompoundResult answer,
                                      wire::ChangeInfo change);
  AsyncResult<DirectoryPage> send_list(const Caller& caller, const FileHandle& directory,
                                       std::uint64_t cookie, std::uint64_t cookie_verifier,
                                       ListDetail detail);
  AsyncResult<DataRead> send_read(const Caller& caller, const FileHandle& file,
                                  std::uint64_t offset, std::size_t size);
  AsyncResult<DataWritten> send_write(const Caller& caller, const FileHandle& file,
                                      std::uint64_t offset, const Buffer& data, Stability stability,
                                      Fence fence);
  AsyncResult<Copied> send_copy(const CopyEnd& source, const CopyEnd& target, std::uint64_t size,
                                Fence fence);
  bool suits_side_programs(const FileHandle& file) const;
  std::size_t page_size() const;

  AsyncRpcClient& rpc_client_;
  std::unique_ptr<ClientState> client_state_;
  Session& session_;
  Opens& opens_;
  Locks& locks_;
  ServerTraits traits_;
  std::unique_ptr<Protocol> side_programs_;
  TransferSize read_size_;
  TransferSize write_size_;
  std::mt19937_64 create_verifiers_ = seeded_at_random();
};

}  // namespace rpcrdma::client::v4
