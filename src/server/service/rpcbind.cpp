#include "server/service/rpcbind.hpp"

#include <fmt/core.h>
#include <netinet/in.h>
#include <rpc/rpc.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <chrono>
#include <optional>

#include "nfs/v3/mount.hpp"
#include "nfs/v3/nfsacl.hpp"
#include "nfs/v4/types.hpp"
#include "rpcrdma/address.hpp"
#include "server/v3/nlm_refusal.hpp"
#include "support/quantities.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::server {
namespace {

using Entries = std::vector<RpcbindEntry>;

constexpr std::uint32_t kNfs = nfs::v3::kProgram;
constexpr std::uint32_t kNfsAcl = nfs::acl3::kProgram;
constexpr std::uint32_t kMount = nfs::mount3::kProgram;

bool is_served(std::uint32_t program, std::uint32_t version) {
  if (program == kNfs || program == kNfsAcl || program == kMount) {
    return version == nfs::v3::kVersion || (program == kNfs && version == nfs::v4::kVersion);
  }
  return program == kLockProgram && version == kLockVersion;
}

template <typename Codec>
xdrproc_t as_codec(Codec* codec) {
  return reinterpret_cast<xdrproc_t>(reinterpret_cast<void (*)()>(codec));
}

/// One connection to rpcbind, with one deadline for all of its calls. libtirpc's rpcb_set would
/// wait a minute, and knows no `rdma` netid.
class RpcbindConnection {
 public:
  explicit RpcbindConnection(const std::string& path)
      : socket_(::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) {
    sockaddr_un address{.sun_family = AF_UNIX};
    path.copy(address.sun_path, sizeof address.sun_path - 1);
    if (::connect(socket_.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) == 0) {
      const netbuf remote{sizeof address, sizeof address, &address};
      client_ = ::clnt_vc_create(socket_.get(), &remote, RPCBPROG, RPCBVERS, 0, 0);
    }
  }
  RpcbindConnection(const RpcbindConnection&) = delete;
  RpcbindConnection& operator=(const RpcbindConnection&) = delete;
  ~RpcbindConnection() {
    if (client_ != nullptr) {
      CLNT_DESTROY(client_);
    }
  }

  bool connected() const noexcept { return client_ != nullptr; }

  /// The entries for the programs and versions that we serve.
  std::optional<Entries> dump() {
    rpcblist_ptr list = nullptr;
    const bool answered = call(RPCBPROC_DUMP, as_codec(xdr_void), nullptr,
                               as_codec(xdr_rpcblist_ptr), static_cast<void*>(&list));
    Entries entries;
    for (const rpcblist* item = list; answered && item != nullptr; item = item->rpcb_next) {
      const rpcb& map = item->rpcb_map;
      if (is_served(map.r_prog, map.r_vers)) {
        entries.push_back({map.r_prog, map.r_vers, map.r_netid, map.r_addr});
      }
    }
    ::xdr_free(as_codec(xdr_rpcblist_ptr), static_cast<void*>(&list));
    return answered ? std::optional(entries) : std::nullopt;
  }

  bool set(const RpcbindEntry& entry) { return change(RPCBPROC_SET, entry); }
  bool unset(const RpcbindEntry& entry) { return change(RPCBPROC_UNSET, entry); }

 private:
  bool change(rpcproc_t procedure, RpcbindEntry entry) {
    std::string owner = std::to_string(::geteuid());
    rpcb map{entry.program, entry.version, entry.netid.data(), entry.address.data(), owner.data()};
    bool_t done = 0;
    return call(procedure, as_codec(xdr_rpcb), &map, as_codec(xdr_bool), &done) && done != 0;
  }

  bool call(rpcproc_t procedure, xdrproc_t encode, void* arguments, xdrproc_t decode,
            void* results) {
    using namespace std::chrono;
    const auto left = duration_cast<microseconds>(deadline_ - steady_clock::now()).count();
    const timeval timeout{left / 1000000, left % 1000000};
    return connected() && left > 0 &&
           CLNT_CALL(client_, procedure, encode, arguments, decode, results, timeout) ==
               RPC_SUCCESS;
  }

  UniqueFd socket_;
  CLIENT* client_ = nullptr;
  std::chrono::steady_clock::time_point deadline_ =
      std::chrono::steady_clock::now() + std::chrono::seconds(2);
};

std::optional<Address> parse_universal(std::string_view text) {
  std::uint64_t port = 0;
  for (const int shift : {0, 8}) {
    const std::size_t dot = text.rfind('.');
    const auto byte =
        dot == std::string_view::npos ? std::nullopt : parse_count(text.substr(dot + 1));
    if (!byte) {
      return std::nullopt;
    }
    port |= *byte << shift;
    text = text.substr(0, dot);
  }
  return Address::parse(text, static_cast<std::uint16_t>(port));
}

/// rpcbind holds one address for each netid, so the first listener of each kind is the one shown.
Entries entries_for(std::span<const Url> listeners) {
  Entries entries;
  const auto add = [&](std::uint32_t program, std::string netid, const Address& address) {
    netid += address.family() == AddressFamily::ipv6 ? "6" : "";
    if (std::ranges::none_of(entries,
                             [&](auto& e) { return e.program == program && e.netid == netid; })) {
      const std::string host = address.host();
      const std::string universal = fmt::format("{}.{}.{}", host.substr(0, host.find('%')),
                                                address.port() >> 8, address.port() & 0xff);
      for (const std::uint32_t version : {nfs::v3::kVersion, nfs::v4::kVersion}) {
        if (is_served(program, version)) {
          entries.push_back({program, version, netid, universal});
        }
      }
    }
  };
  for (const Transport transport : {Transport::tcp, Transport::rdma, Transport::softrdma}) {
    for (const Url& url : listeners) {
      const auto address = Address::parse(url.host, url.port);
      if (address && url.transport == Transport::tcp && transport == Transport::tcp) {
        add(kNfs, "tcp", *address);
        add(kNfsAcl, "tcp", *address);
        add(kMount, "tcp", *address);
        add(kLockProgram, "tcp", *address);
      } else if (address && url.transport == transport && !entries.empty()) {
        // Only beside TCP entries, which are what shows whether their server is alive.
        add(kNfs, "rdma", *address);
        add(kNfsAcl, "rdma", *address);
      }
    }
  }
  return entries;
}

bool is_wildcard(const Address& address) {
  return std::ranges::all_of(address.octets(), [](std::uint8_t octet) { return octet == 0; });
}

/// Whether some other process listens where the entry points. Binding there finds out, and sends
/// nothing to it. When in doubt, the answer is yes.
bool is_another_live_server(const RpcbindEntry& entry, std::span<const Url> listeners) {
  if (!entry.netid.starts_with("tcp")) {
    return false;
  }
  const auto address = parse_universal(entry.address);
  if (!address) {
    return true;
  }
  const bool ours = std::ranges::any_of(listeners, [&](const Url& url) {
    const Address own = Address::parse(url.host, url.port).value_or(Address());
    return url.transport != Transport::rdma && own.family() == address->family() &&
           own.port() == address->port() &&
           (own == *address || is_wildcard(own) || is_wildcard(*address));
  });
  if (ours) {
    return false;
  }
  sockaddr_storage storage{};
  const socklen_t length = address->to_sockaddr(storage);
  const UniqueFd probe(::socket(storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  ::setsockopt(probe.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  ::setsockopt(probe.get(), IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof on);
  return ::bind(probe.get(), reinterpret_cast<sockaddr*>(&storage), length) != 0 &&
         errno != EADDRNOTAVAIL;
}

/// The kernel runs a lock manager on any machine that has NFS mounts, and it refuses locks just as
/// ours does. Our own entry is recognized by sharing its port with NFS.
bool has_kernel_lock_manager(const Entries& entries) {
  return std::ranges::any_of(entries, [&](const RpcbindEntry& entry) {
    return entry.program == kLockProgram &&
           std::ranges::count(
               entries, RpcbindEntry{kNfs, nfs::v3::kVersion, entry.netid, entry.address}) == 0;
  });
}

/// Returns the reason for a failure, or "". The entries that it has set are in `registered`.
std::string register_all(RpcbindConnection& connection, std::span<const Url> listeners,
                         Entries& registered) {
  Entries wanted = entries_for(listeners);
  auto existing = connection.dump();
  if (!existing) {
    return "it does not answer";
  }
  if (has_kernel_lock_manager(*existing)) {
    for (Entries* entries : {&wanted, &*existing}) {
      std::erase_if(*entries,
                    [](const RpcbindEntry& entry) { return entry.program == kLockProgram; });
    }
  }
  for (const RpcbindEntry& entry : *existing) {
    if (is_another_live_server(entry, listeners)) {
      return fmt::format("another NFS server is registered there, on port {}",
                         parse_universal(entry.address).value_or(Address()).port());
    }
  }
  for (const RpcbindEntry& entry : *existing) {
    const bool our_kind = entry.netid.starts_with("tcp") || entry.netid.starts_with("rdma");
    if (our_kind && !connection.unset(entry)) {
      return "it holds another user's outdated entries, which `rpcinfo -d` removes";
    }
  }
  for (const RpcbindEntry& entry : wanted) {
    if (!connection.set(entry)) {
      for (const RpcbindEntry& partial : std::exchange(registered, {})) {
        connection.unset(partial);
      }
      return "it refused an entry";
    }
    registered.push_back(entry);
  }
  return {};
}

}  // namespace

RpcbindRegistration::RpcbindRegistration(std::span<const Url> listeners, Logger& logger,
                                         std::string socket_path)
    : socket_path_(std::move(socket_path)) {
  const Entries wanted = entries_for(listeners);
  if (wanted.empty()) {
    return;
  }
  RpcbindConnection connection(socket_path_);
  const std::string problem = connection.connected()
                                  ? register_all(connection, listeners, registered_)
                                  : "it is not running";
  if (problem.empty()) {
    logger.write({LogLevel::info, "rpcbind", "registered NFS and MOUNT with rpcbind"});
    return;
  }
  logger.write(
      {connection.connected() ? LogLevel::warn : LogLevel::info, "rpcbind",
       fmt::format("not registered with rpcbind, since {}; the Linux client needs "
                   "mountproto=tcp,mountport={}",
                   problem, parse_universal(wanted.front().address).value_or(Address()).port())});
}

RpcbindRegistration::~RpcbindRegistration() {
  if (registered_.empty()) {
    return;
  }
  // Another server may have taken the entries over since.
  RpcbindConnection connection(socket_path_);
  for (const RpcbindEntry& entry : connection.dump().value_or(Entries())) {
    if (std::ranges::find(registered_, entry) != registered_.end()) {
      connection.unset(entry);
    }
  }
}

}  // namespace rpcrdma::server
