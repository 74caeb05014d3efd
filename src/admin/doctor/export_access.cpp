#include "admin/doctor/export_access.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <optional>

#include "admin/doctor/connect_checks.hpp"
#include "nfs/v3/mount.hpp"
#include "nfs/v3/procedures.hpp"
#include "support/errors.hpp"
#include "support/quantities.hpp"

namespace rpcrdma::diagnosis {
namespace {

namespace mount3 = nfs::mount3;

constexpr std::uint16_t kRpcbindPort = 111;
constexpr std::uint16_t kFirstUnreservedPort = 1024;

/// The most export or client names that one message lists.
constexpr std::size_t kMaxNamesShown = 8;

/// For PMAPPROC_GETPORT (RFC 1833 §3).
struct MountOverTcp {
  static void fields(auto& /*self*/, auto& wire) {
    constexpr std::uint32_t kTcp = 6;
    wire(mount3::kProgram, mount3::kVersion, kTcp, std::uint32_t{0});
  }
};
using FindMountPort = nfs::Procedure<100000, 2, 3, MountOverTcp, std::uint32_t, 4>;

Finding no_mount_service(const SyncClient& client, const std::string& why, int number) {
  return failure("no_mount_service",
                 fmt::format("{} does not answer MOUNT, and {}", client.name(), why),
                 "start rpcbind and rpc.mountd on the server, and open their TCP ports", number);
}

/// Our server answers MOUNT wherever it answers NFS. The kernel's has a separate daemon for it.
Result<SyncClient, Finding> find_mount_daemon(const SyncClient& client) {
  SyncClient rpcbind = client.to_same_host(Transport::tcp, kRpcbindPort);
  const Result<void> connected = rpcbind.connect();
  const auto port = connected ? rpcbind.ask<FindMountPort>({}) : connected.error();
  if (!port) {
    const int number = port.error().number;
    return no_mount_service(client, "rpcbind cannot be asked: " + describe_errno(number), number);
  }
  if (*port == 0 || *port > std::numeric_limits<std::uint16_t>::max()) {
    return no_mount_service(client, "rpcbind knows no version 3 of it", EPROTONOSUPPORT);
  }
  SyncClient daemon = client.to_same_host(Transport::tcp, static_cast<std::uint16_t>(*port));
  if (const Result<void> reached = daemon.connect(); !reached) {
    const int number = reached.error().number;
    return no_mount_service(client, fmt::format("at port {}: {}", *port, describe_errno(number)),
                            number);
  }
  return daemon;
}

template <typename Item>
std::string some_names(const std::vector<Item>& items, std::string Item::* name) {
  std::vector<std::string_view> names;
  for (const Item& item : items) {
    if (names.size() == kMaxNamesShown) {
      names.emplace_back("...");
      break;
    }
    names.emplace_back(item.*name);
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

bool contains_path(std::string_view top, std::string_view path) {
  return path.starts_with(top) &&
         (top.ends_with('/') || path.size() == top.size() || path[top.size()] == '/');
}

/// Whether a client of an export, as exports(5) spells it, surely includes the address.
bool lists_address(std::string_view client, const Address& address) {
  const std::size_t slash = std::min(client.find('/'), client.size());
  const std::optional<Address> network = Address::parse(client.substr(0, slash), 0);
  if (!network || network->family() != address.family()) {
    return client == "*";
  }
  const std::span<const std::uint8_t> octets = address.octets();
  std::uint64_t bits = 8 * octets.size();
  if (slash < client.size()) {
    const std::string_view width = client.substr(slash + 1);
    const std::optional<Address> mask = Address::parse(width, 0);
    bits = mask ? 0 : parse_count(width).value_or(bits);
    for (const std::uint8_t octet : mask ? mask->octets() : std::span<const std::uint8_t>()) {
      bits += static_cast<std::uint64_t>(std::popcount(octet));
    }
  }
  for (std::size_t bit = 0; bit < std::min<std::uint64_t>(bits, 8 * octets.size()); ++bit) {
    const unsigned difference = octets[bit / 8] ^ network->octets()[bit / 8];
    if ((difference & (0x80U >> (bit % 8))) != 0) {
      return false;
    }
  }
  return true;
}

/// `client` was refused. `rule` is the export's entry in the MOUNT EXPORT list, or null.
Finding refused_client(const SyncClient& client, const mount3::ExportNode* rule) {
  const Address local = client.connection().local;
  std::string detail = fmt::format("the server refuses {} access to the export", local.host());
  bool is_named = false;
  if (rule != nullptr && !rule->groups.empty()) {
    detail += ", which is for " + some_names(rule->groups, &mount3::Group::name);
    is_named = std::ranges::any_of(
        rule->groups, [&](const mount3::Group& group) { return lists_address(group.name, local); });
  }
  const bool port_matters = local.port() >= kFirstUnreservedPort;
  if (is_named && port_matters) {
    return failure(
        "insecure_port",
        fmt::format("{}; it called from port {}, which is not below 1024", detail, local.port()),
        "run this as root, or add 'insecure' to the export's options, as the Linux client always "
        "needs on RDMA",
        EACCES);
  }
  return failure(
      "client_refused", std::move(detail),
      fmt::format("add {0} to the export's clients{1}; on the server, `rpcrdmactl exports "
                  "--explain {0} PATH` or the log gives the rule",
                  local.host(), port_matters ? ", with 'insecure' unless root mounts" : ""),
      EACCES);
}

/// Servers return the same status for a wrong path and for a wrong client. The export list tells
/// the two apart.
Finding explain_refusal(SyncClient& mount_client, const std::string& path) {
  const auto list = mount_client.ask<mount3::Export>({});
  if (!list) {
    return refused_client(mount_client, nullptr);
  }
  const mount3::ExportNode* innermost = nullptr;
  for (const mount3::ExportNode& entry : list->exports) {
    if (contains_path(entry.dir, path) &&
        (innermost == nullptr || entry.dir.size() > innermost->dir.size())) {
      innermost = &entry;
    }
  }
  if (innermost != nullptr) {
    return refused_client(mount_client, innermost);
  }
  const std::string others = some_names(list->exports, &mount3::ExportNode::dir);
  return failure("not_exported",
                 fmt::format("{} is not exported; the server offers {}", path,
                             others.empty() ? "nothing" : others),
                 "correct the path, or export it", EACCES);
}

Finding stalled_export(const std::string& path, int number) {
  return failure("export_stalled", fmt::format("the server answers, but not about {}", path),
                 "look at that file system on the server, and at its name service", number);
}

Finding explain_status(const std::string& path, nfs::Status status) {
  const int number = nfs::errno_from_status(status);
  if (status == nfs::Status::jukebox) {
    return stalled_export(path, number);
  }
  if (status == nfs::Status::noent || status == nfs::Status::notdir) {
    return failure("not_exported", "the server has no directory " + path,
                   "correct the path, or mount its file system on the server", number);
  }
  return failure("export_error",
                 fmt::format("the server cannot serve {}: {}", path, describe_errno(number)),
                 "see the server's log", number);
}

/// NULL needs no file system, so it tells a stuck export from a stuck server.
Finding explain_no_results(SyncClient& client, const std::string& path, const Error& error) {
  if (error.code == ErrorCode::timed_out && client.ask<nfs::v3::Null>({})) {
    return stalled_export(path, error.number);
  }
  return explain_call(client, error);
}

bool is_refusal(nfs::Status status) {
  return status == nfs::Status::acces || status == nfs::Status::perm;
}

Result<OpenExport, Finding> check_root(SyncClient& client, const nfs::v3::FileHandle& root) {
  const std::string& path = client.url().path;
  const auto info = client.ask<nfs::v3::Fsinfo>(root);
  // A server may let anyone ask FSINFO of an export's root (RFC 2623 §2.3.2).
  const auto found = info ? client.ask<nfs::v3::Getattr>(root) : info.error();
  if (!found) {
    return explain_no_results(client, path, found.error());
  }
  for (const nfs::Status status : {info->status, found->status}) {
    if (status != nfs::Status::ok) {
      return is_refusal(status) ? refused_client(client, nullptr) : explain_status(path, status);
    }
  }
  return OpenExport{root, info->rtmax, info->wtmax};
}

Result<OpenExport, Finding> mount_export(SyncClient& mount_client, SyncClient& client) {
  const std::string& path = client.url().path;
  const auto mounted = mount_client.ask<mount3::Mount>({path});
  if (!mounted) {
    return mounted.error().code == ErrorCode::denied
               ? refused_client(mount_client, nullptr)
               : explain_no_results(client, path, mounted.error());
  }
  if (mounted->status != nfs::Status::ok) {
    return is_refusal(mounted->status) ? explain_refusal(mount_client, path)
                                       : explain_status(path, mounted->status);
  }
  const auto& flavors = mounted->auth_flavors;
  if (!flavors.empty() && std::ranges::count(flavors, mount3::kAuthSys) == 0 &&
      std::ranges::count(flavors, mount3::kAuthNone) == 0) {
    return failure("needs_kerberos", path + " is exported only with Kerberos",
                   "add sec=sys to the export's options", EACCES);
  }
  return check_root(client, mounted->fhandle);
}

}  // namespace

Result<OpenExport, Finding> open_export(SyncClient& client) {
  if (client.url().path.size() > mount3::kMaxPath) {
    return failure("not_exported", fmt::format("the path is over {} bytes", mount3::kMaxPath),
                   "NFS allows no more; export a shorter one", ENAMETOOLONG);
  }
  const auto offered = client.ask<mount3::Null>({});
  if (offered) {
    return mount_export(client, client);
  }
  if (offered.error().code != ErrorCode::program_unavailable &&
      offered.error().code != ErrorCode::version_unavailable) {
    return explain_call(client, offered.error());
  }
  auto daemon = find_mount_daemon(client);
  if (!daemon) {
    return daemon.error();
  }
  return mount_export(*daemon, client);
}

}  // namespace rpcrdma::diagnosis
