// The MOUNT program (RFC 1813 §5).

#include "nfs/v3/mount.hpp"

#include <mutex>
#include <set>

#include "server/service/dispatch.hpp"
#include "server/v3/conversions.hpp"

namespace rpcrdma::server {
namespace {

namespace mount3 = nfs::mount3;
using nfs::Status;
using nfs::Void;

/// The encoded size of a string in a list, with the flag before it.
std::size_t listed_size(std::string_view text) { return 8 + xdr_padded(text.size()); }

/// Who has mounted what since the server started, as much as fits in one reply. It is only ever
/// shown: access never depends on it.
class MountList {
 public:
  void add(const Address& client, const std::string& path) {
    const std::lock_guard lock(mutex_);
    Entry entry{client.host(), path};
    const std::size_t size = size_of(entry);
    if (size_ + size < mount3::kMaxListSize && entries_.insert(std::move(entry)).second) {
      size_ += size;
    }
  }

  /// With no path, removes all of the client's entries.
  void remove(const Address& client, const std::optional<std::string>& path) {
    const std::lock_guard lock(mutex_);
    const std::string host = client.host();
    std::erase_if(entries_, [&](const Entry& entry) {
      const bool matches = entry.first == host && (!path || entry.second == *path);
      size_ -= matches ? size_of(entry) : 0;
      return matches;
    });
  }

  mount3::DumpResults dump() {
    const std::lock_guard lock(mutex_);
    mount3::DumpResults results;
    for (const auto& [host, path] : entries_) {
      results.mounts.push_back({host, path});
    }
    return results;
  }

 private:
  using Entry = std::pair<std::string, std::string>;

  static std::size_t size_of(const Entry& entry) {
    return listed_size(entry.first) + listed_size(entry.second);
  }

  std::mutex mutex_;
  std::set<Entry> entries_;
  std::size_t size_ = 0;
};

mount3::MountResults mount(MountList& mounts, const ProcedureContext& call,
                           const std::string& path) {
  const auto root = call.store.mount(call.caller, path);
  if (!root) {
    return {.status = to_mount_status(root.error())};
  }
  mounts.add(call.caller.peer, path);
  return {.fhandle = to_wire(*root), .auth_flavors = {mount3::kAuthSys}};
}

/// Leaves out what the protocol cannot carry, and what does not fit in one reply.
mount3::ExportResults list_exports(const ProcedureContext& call, const Void& /*none*/) {
  mount3::ExportResults results;
  std::size_t size = 4;
  for (const storage::ExportStatus& status : call.store.exports()) {
    const storage::ExportEntry& entry = status.entry;
    mount3::ExportNode exported{.dir = entry.path};
    size += listed_size(entry.path) + 4;
    for (const storage::ClientRule& rule : entry.rules) {
      exported.groups.push_back({rule.client.substr(0, mount3::kMaxName)});
      size += listed_size(rule.client);
    }
    if (size <= mount3::kMaxListSize && entry.path.size() <= mount3::kMaxPath) {
      results.exports.push_back(std::move(exported));
    }
  }
  return results;
}

}  // namespace

Status to_mount_status(storage::Errno failure) noexcept {
  switch (const Status status = to_status(failure)) {
    case Status::perm:
    case Status::noent:
    case Status::acces:
    case Status::notdir:
    case Status::inval:
    case Status::nametoolong:
      return status;
    default:
      return Status::io;
  }
}

void add_mount3(Program& program, Backend& backend) {
  const auto mounts = std::make_shared<MountList>();
  add<mount3::Mount>(
      program, backend, Idempotency::idempotent,
      [mounts](const ProcedureContext& call, const mount3::DirPath& wanted) {
        return mount(*mounts, call, wanted.path);
      },
      FirstArgument::path);
  add<mount3::Dump>(
      program, backend, Idempotency::idempotent,
      [mounts](const ProcedureContext&, const Void&) { return mounts->dump(); },
      FirstArgument::none);
  add<mount3::Unmount>(
      program, backend, Idempotency::idempotent,
      [mounts](const ProcedureContext& call, const mount3::DirPath& mounted) {
        mounts->remove(call.caller.peer, mounted.path);
        return Void{};
      },
      FirstArgument::none);
  add<mount3::UnmountAll>(
      program, backend, Idempotency::idempotent,
      [mounts](const ProcedureContext& call, const Void&) {
        mounts->remove(call.caller.peer, std::nullopt);
        return Void{};
      },
      FirstArgument::none);
  add<mount3::Export>(program, backend, Idempotency::idempotent, list_exports, FirstArgument::none);
}

}  // namespace rpcrdma::server
