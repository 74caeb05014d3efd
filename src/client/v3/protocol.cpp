#include "client/v3/protocol.hpp"

#include <sys/sysmacros.h>

#include <algorithm>

#include "client/core/random.hpp"
#include "client/rpc/busy_log.hpp"
#include "client/rpc/call_failures.hpp"
#include "client/rpc/transfer_size.hpp"
#include "client/v3/conversions.hpp"
#include "nfs/v3/acl_hints.hpp"

namespace rpcrdma::client::v3 {
namespace {

constexpr Duration kFirstRetryDelay = std::chrono::milliseconds(10);
constexpr Duration kLongestRetryDelay = std::chrono::seconds(5);

/// Several hundred entries: few calls for a large directory, and little memory for each open one.
constexpr std::size_t kSmallestPage = 4096;
constexpr std::size_t kLargestPage = 65536;

/// Every procedure's results begin with their status.
nfs::Status status_of(const Reply& reply) {
  return static_cast<nfs::Status>(XdrReader(reply.results).get_u32());
}

template <typename... Procedures>
bool is_one_of(const Call& call) {
  return ((call.program == Procedures::kProgram && call.procedure == Procedures::kNumber) || ...);
}

/// Whether the call changes nothing, so that any path may carry it a second time.
bool is_idempotent(const Call& call) {
  return is_one_of<wire::Getattr, wire::Lookup, wire::Access, wire::Readlink, wire::Read,
                   wire::Readdir, wire::Readdirplus, wire::Fsstat, wire::Fsinfo, wire::Commit,
                   nfs::acl3::Getacl, nfs::acl_hints::FindPlain>(call);
}

bool needs_verifier(const NewFile& file) { return file.exclusive && !file.accessed; }

class V3Protocol final : public Protocol {
 public:
  V3Protocol(AsyncRpcClient& rpc_client, Limits limits, int timeout_error,
             std::shared_ptr<Logger> logger)
      : rpc_client_(rpc_client),
        limits_(limits),
        timeout_error_(timeout_error),
        busy_log_(rpc_client.clock(), logger),
        read_size_(rpc_client.clock(), TransferSize::Direction::read, limits.read_size, logger),
        write_size_(rpc_client.clock(), TransferSize::Direction::write, limits.write_size,
                    std::move(logger)),
        last_heard_(rpc_client.clock().now()) {}

  Limits limits() const override {
    Limits present = limits_;
    present.read_size = read_size_.get();
    present.write_size = write_size_.get();
    return present;
  }
  TimePoint last_heard() const override { return last_heard_; }
  bool is_server_busy() const override { return busy_log_.is_busy(); }
  void shut_down() override { rpc_client_.close(); }

  AsyncResult<Attributes> get_attributes(const Caller& caller, const FileHandle& file) override {
    return ask<wire::Getattr, Attributes>(
        caller, to_wire(file), [](auto& results) { return from_wire(results.attributes); });
  }

  AsyncResult<MaybeAttributes> set_attributes(const Caller& caller, const FileHandle& file,
                                              const AttributeChanges& changes,
                                              Fence fence) override {
    return ask<wire::Setattr, MaybeAttributes>(caller, {to_wire(file), to_wire(changes)}, take_wcc,
                                               std::move(fence));
  }

  AsyncResult<AccessResult> access(const Caller& caller, const FileHandle& file,
                                   bool is_directory) override {
    return ask<wire::Access, AccessResult>(
        caller, {to_wire(file), access_to_ask(is_directory)}, [is_directory](auto& results) {
          return AccessResult{rights_from_access(results.access, is_directory),
                              from_wire(results.attributes)};
        });
  }

  AsyncResult<std::string> read_link(const Caller& caller, const FileHandle& link) override {
    return ask<wire::Readlink, std::string>(caller, to_wire(link), [](auto& results) {
      return std::string(reinterpret_cast<const char*>(results.target.data()),
                         results.target.size());
    });
  }

  AsyncResult<Space> space(const Caller& caller, const FileHandle& file) override {
    return ask<wire::Fsstat, Space>(caller, to_wire(file), [](auto& results) {
      return Space{results.tbytes, results.fbytes, results.abytes, results.tfiles, results.ffiles};
    });
  }

  AsyncResult<AclsRead> get_acls(const Caller& caller, const FileHandle& file) override {
    return ask<nfs::acl3::Getacl, AclsRead>(
        caller, {to_wire(file), nfs::acl3::kFullMask}, [](auto& results) -> FileResult<AclsRead> {
          std::optional<Acls> acls = from_wire(results.secattr);
          if (!acls) {
            return FileError{EIO};
          }
          return AclsRead{std::move(*acls), from_wire(results.attributes)};
        });
  }

  AsyncResult<MaybeAttributes> set_acls(const Caller& caller, const FileHandle& file,
                                        const Attributes& attributes, const Acls& acls) override {
    return ask<nfs::acl3::Setacl, MaybeAttributes>(
        caller, {to_wire(file), to_wire(acls, attributes)},
        [](auto& results) { return from_wire(results.attributes); });
  }

  AsyncResult<std::vector<PlainFile>> find_plain(const Caller& caller, const FileHandle& directory,
                                                 std::span<const std::string> names) override {
    static_assert(kMaxPlainFiles == nfs::acl_hints::kMaxNames);
    nfs::acl_hints::FindPlainArguments arguments{.dir = to_wire(directory)};
    for (const std::string& name : names) {
      arguments.names.push_back({name});
    }
    return ask<nfs::acl_hints::FindPlain, std::vector<PlainFile>>(
        caller, std::move(arguments),
        [count = names.size()](auto& results) -> FileResult<std::vector<PlainFile>> {
          std::vector<PlainFile> files;
          for (const nfs::acl_hints::PlainFile& file : results.files) {
            if (file.index >= count) {
              return FileError{EIO};
            }
            files.push_back({file.index, from_wire(file.attributes)});
          }
          return files;
        });
  }

  AsyncResult<LookupResult> lookup(const Caller& caller, const FileHandle& directory,
                                   std::string_view name) override {
    const auto results = co_await send_lookup(caller, directory, name);
    if (!results) {
      co_return results.error();
    }
    co_return co_await complete_lookup(caller, *results);
  }

  AsyncResult<DirectoryPage> list(const Caller& caller, const FileHandle& directory,
                                  std::uint64_t cookie, std::uint64_t cookie_verifier,
                                  ListDetail detail) override {
    std::size_t size = page_size();
    auto page = co_await send_list(caller, directory, cookie, cookie_verifier, detail);
    while (!page && should_retry_smaller(rpc_client_, read_size_, size, page.error())) {
      size = read_size_.get();
      page = co_await send_list(caller, directory, cookie, cookie_verifier, detail);
    }
    co_return page;
  }

  AsyncResult<LookupResult> make(const Caller& caller, const FileHandle& directory,
                                 std::string_view name, const NewFile& file) override {
    auto made = co_await send_make(caller, directory, name, file);
    if (made && made->handle.empty()) {
      made = co_await send_lookup(caller, directory, name);
    }
    if (!made) {
      co_return made.error();
    }
    if (needs_verifier(file)) {
      // The verifier took the place of the attributes, and sits in the times (RFC 1813 §3.3.8).
      constexpr timespec kNow{0, UTIME_NOW};
      const AttributeChanges changes{
          .permissions = file.mode & ALLPERMS, .accessed = kNow, .modified = kNow};
      const auto attributes = co_await set_attributes(caller, made->handle, changes, nullptr);
      if (!attributes) {
        co_return attributes.error();
      }
      made->attributes = *attributes;
    }
    co_return co_await complete_lookup(caller, *made);
  }

  AsyncResult<BothChanged> link(const Caller& caller, const FileHandle& file,
                                const FileHandle& directory, std::string_view name) override {
    return ask<wire::Link, BothChanged>(
        caller, {to_wire(file), to_wire(directory, name)}, [](auto& results) {
          return BothChanged{from_wire(results.attributes), from_wire(results.linkdir_wcc)};
        });
  }

  AsyncResult<MaybeAttributes> remove(const Caller& caller, const FileHandle& directory,
                                      std::string_view name, bool is_directory) override {
    if (is_directory) {
      return ask<wire::Rmdir, MaybeAttributes>(caller, to_wire(directory, name), take_wcc);
    }
    return ask<wire::Remove, MaybeAttributes>(caller, to_wire(directory, name), take_wcc);
  }

  AsyncResult<BothChanged> rename(const Caller& caller, const FileHandle& from_directory,
                                  std::string_view from_name, const FileHandle& to_directory,
                                  std::string_view to_name) override {
    return ask<wire::Rename, BothChanged>(
        caller, {to_wire(from_directory, from_name), to_wire(to_directory, to_name)},
        [](auto& results) {
          return BothChanged{from_wire(results.fromdir_wcc), from_wire(results.todir_wcc)};
        });
  }

  // A version 3 server keeps nothing about open files.
  AsyncResult<OpenState> open(const Caller& /*caller*/, const FileHandle& /*file*/,
                              Rights /*rights*/) override {
    co_return OpenState{};
  }
  Async<void> close(const Caller& /*caller*/, const FileHandle& /*file*/) override { co_return; }

  AsyncResult<DataRead> read(const Caller& caller, const FileHandle& file, std::uint64_t offset,
                             std::size_t size) override {
    FileResult<DataRead> piece = co_await send_read(caller, file, offset, size);
    while (!piece && should_retry_smaller(rpc_client_, read_size_, size, piece.error())) {
      size = read_size_.get();
      piece = co_await send_read(caller, file, offset, size);
    }
    co_return piece;
  }

  AsyncResult<DataWritten> write(const Caller& caller, const FileHandle& file, std::uint64_t offset,
                                 const Buffer& data, Stability stability, Fence fence) override {
    FileResult<DataWritten> written =
        co_await send_write(caller, file, offset, data, stability, fence);
    std::size_t size = data.size();
    while (!written && should_retry_smaller(rpc_client_, write_size_, size, written.error())) {
      size = write_size_.get();
      // The first may have run, but it had the same bytes, and it holds the fence until it settles.
      const Buffer start = data.slice(0, size);
      written = co_await send_write(caller, file, offset, start, stability, fence);
    }
    co_return written;
  }

  AsyncResult<Committed> commit(const Caller& caller, const FileHandle& file) override {
    return ask<wire::Commit, Committed>(caller, {to_wire(file)}, [](auto& results) {
      return Committed{results.writeverf, from_wire(results.file_wcc)};
    });
  }

 private:
  /// A Found, less whatever the server chose to leave out.
  struct PartialLookup {
    FileHandle handle;
    MaybeAttributes attributes;
    MaybeAttributes directory;
  };

  static MaybeAttributes take_wcc(wire::WccResults& results) { return from_wire(results.wcc); }

  static PartialLookup after_make(wire::CreateResults& results) {
    return {results.file ? from_wire(*results.file) : FileHandle(), from_wire(results.attributes),
            from_wire(results.dir_wcc)};
  }

  template <typename Results>
  static DirectoryPage to_page(Results& results) {
    return from_wire(std::move(results));
  }

  /// Makes one call, and gives its results to `convert` if they say that it worked.
  template <typename Procedure, typename Value, typename Convert>
  AsyncResult<Value> ask(const Caller& caller, typename Procedure::Arguments arguments,
                         Convert convert, Fence fence = nullptr) {
    if (std::ranges::find(absent_programs_, Procedure::kProgram) != absent_programs_.end()) {
      co_return FileError{EOPNOTSUPP};
    }
    const Call call = nfs::make_call<Procedure>(arguments);
    const FileResult<Message> reply = co_await exchange(caller, call, fence);
    if (!reply) {
      co_return reply.error();
    }
    auto results = nfs::decode<typename Procedure::Results>(*reply);
    if (!results) {
      co_return FileError{EIO};
    }
    co_return convert(*results);
  }

  AsyncResult<Message> exchange(const Caller& caller, const Call& model, const Fence& fence) {
    bool retransmitted = false;
    Duration paused{};
    for (Duration delay = kFirstRetryDelay;; delay = std::min(2 * delay, kLongestRetryDelay)) {
      auto reply = co_await rpc_client_.call(copy_with_credentials(model, caller),
                                             caller.interruption, fence);
      if (reply) {
        retransmitted = retransmitted || reply->resent;
        const nfs::Status status = status_of(*reply);
        if (status != nfs::Status::jukebox) {
          last_heard_ = rpc_client_.clock().now();
          if (status == nfs::Status::ok) {
            co_return std::move(reply->results);
          }
          co_return FileError{nfs::errno_from_status(status), retransmitted};
        }
        busy_log_.note(paused, "a request to wait (JUKEBOX)");
      } else if (model.program != wire::kProgram && lacks_program(reply.error())) {
        std::erase(absent_programs_, model.program);
        absent_programs_.push_back(model.program);
        co_return FileError{EOPNOTSUPP};
      } else if (reply.error().code != ErrorCode::overloaded) {
        co_return file_error_of(reply.error(), rpc_client_, timeout_error_);
      }
      reply = Reply();  // Its memory is not ours to keep while we wait.
      co_await rpc_client_.pause(caller.interruption, delay);
      paused += delay;
    }
  }

  static Call copy_with_credentials(const Call& model, const Caller& caller) {
    Call copy{model.program,      model.version,           model.procedure,
              caller.credentials, model.arguments.share(), model.max_results_size,
              model.max_bulk_size};
    copy.may_move = is_idempotent(model);
    return copy;
  }

  AsyncResult<LookupResult> complete_lookup(const Caller& caller, const PartialLookup& partial) {
    FileResult<Attributes> attributes = partial.attributes.value_or(Attributes());
    if (!partial.attributes) {
      attributes = co_await get_attributes(caller, partial.handle);
    }
    if (!attributes) {
      co_return attributes.error();
    }
    LookupResult found{partial.handle, *attributes, partial.directory};
    co_return found;
  }

  AsyncResult<PartialLookup> send_lookup(const Caller& caller, const FileHandle& directory,
                                         std::string_view name) {
    return ask<wire::Lookup, PartialLookup>(caller, to_wire(directory, name), [](auto& results) {
      return PartialLookup{from_wire(results.file), from_wire(results.attributes),
                           from_wire(results.dir_attributes)};
    });
  }

  AsyncResult<DataRead> send_read(const Caller& caller, const FileHandle& file,
                                  std::uint64_t offset, std::size_t size) {
    return ask<wire::Read, DataRead>(
        caller, {to_wire(file), offset, static_cast<std::uint32_t>(size)},
        [size](auto& results) -> FileResult<DataRead> {
          if (results.count != results.data.size() || results.count > size ||
              (results.count == 0 && !results.eof)) {
            return FileError{EIO};
          }
          return DataRead{std::move(results.data), results.eof, from_wire(results.attributes)};
        });
  }

  AsyncResult<DataWritten> send_write(const Caller& caller, const FileHandle& file,
                                      std::uint64_t offset, const Buffer& data, Stability stability,
                                      Fence fence) {
    const auto size = static_cast<std::uint32_t>(data.size());
    const auto how =
        stability == Stability::stable ? wire::StableHow::file_sync : wire::StableHow::unstable;
    const auto convert = [size](auto& results) -> FileResult<DataWritten> {
      if (results.count == 0 || results.count > size) {
        return FileError{EIO};
      }
      const bool stable = results.committed == wire::StableHow::file_sync;
      return DataWritten{results.count, stable ? Stability::stable : Stability::unstable,
                         results.writeverf, from_wire(results.file_wcc)};
    };
    return ask<wire::Write, DataWritten>(caller, {to_wire(file), offset, size, how, data.share()},
                                         convert, std::move(fence));
  }

  std::uint32_t page_size() const {
    const std::size_t usual = std::clamp(limits_.read_size, kSmallestPage, kLargestPage);
    return static_cast<std::uint32_t>(read_size_.is_lowered() ? read_size_.get() : usual);
  }

  AsyncResult<DirectoryPage> send_list(const Caller& caller, const FileHandle& directory,
                                       std::uint64_t cookie, std::uint64_t cookie_verifier,
                                       ListDetail detail) {
    if (has_readdirplus_ && detail == ListDetail::attributes) {
      auto page = co_await send_readdirplus(caller, directory, cookie, cookie_verifier);
      if (page || page.error().number != EOPNOTSUPP) {
        co_return page;
      }
      has_readdirplus_ = false;
    }
    co_return co_await send_readdir(caller, directory, cookie, cookie_verifier);
  }

  AsyncResult<DirectoryPage> send_readdirplus(const Caller& caller, const FileHandle& directory,
                                              std::uint64_t cookie, std::uint64_t cookie_verifier) {
    return ask<wire::Readdirplus, DirectoryPage>(
        caller, {to_wire(directory), cookie, cookie_verifier, page_size(), page_size()},
        to_page<wire::ReaddirplusResults>);
  }

  AsyncResult<DirectoryPage> send_readdir(const Caller& caller, const FileHandle& directory,
                                          std::uint64_t cookie, std::uint64_t cookie_verifier) {
    return ask<wire::Readdir, DirectoryPage>(
        caller, {to_wire(directory), cookie, cookie_verifier, page_size()},
        to_page<wire::ReaddirResults>);
  }

  AsyncResult<PartialLookup> send_make(const Caller& caller, const FileHandle& directory,
                                       std::string_view name, const NewFile& file) {
    const wire::DirOpArgs place = to_wire(directory, name);
    const wire::Sattr attributes =
        to_wire(AttributeChanges{.permissions = file.mode & ALLPERMS, .accessed = file.accessed});
    switch (file.mode & S_IFMT) {
      case S_IFREG: {
        const auto mode =
            needs_verifier(file) ? wire::CreateMode::exclusive : wire::CreateMode::guarded;
        return ask<wire::Create, PartialLookup>(
            caller, {place, mode, attributes, create_verifiers_()}, after_make);
      }
      case S_IFDIR:
        return ask<wire::Mkdir, PartialLookup>(caller, {place, attributes}, after_make);
      case S_IFLNK:
        return ask<wire::Symlink, PartialLookup>(
            caller,
            {place, attributes, Buffer::copy_of(std::as_bytes(std::span(file.link_target)))},
            after_make);
      default:
        return ask<wire::Mknod, PartialLookup>(
            caller,
            {place, type_to_wire(file.mode), attributes, {major(file.device), minor(file.device)}},
            after_make);
    }
  }

  AsyncRpcClient& rpc_client_;
  Limits limits_;
  int timeout_error_;
  BusyLog busy_log_;
  TransferSize read_size_;
  TransferSize write_size_;
  TimePoint last_heard_;
  bool has_readdirplus_ = true;
  std::vector<std::uint32_t> absent_programs_;  ///< Of those that a server may leave out.
  std::mt19937_64 create_verifiers_ = seeded_at_random();
};

}  // namespace

std::unique_ptr<Protocol> make_protocol(AsyncRpcClient& rpc_client, Limits limits,
                                        int timeout_error, std::shared_ptr<Logger> logger) {
  return std::make_unique<V3Protocol>(rpc_client, limits, timeout_error, std::move(logger));
}

}  // namespace rpcrdma::client::v3
