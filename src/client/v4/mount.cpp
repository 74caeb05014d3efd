#include "client/v4/mount.hpp"

#include <fmt/core.h>

#include <ranges>

#include "client/rpc/call_failures.hpp"
#include "client/rpc/mount_steps.hpp"
#include "client/v3/conversions.hpp"
#include "client/v4/conversions.hpp"
#include "client/v4/protocol.hpp"
#include "nfs/v3/mount.hpp"

namespace rpcrdma::client::v4 {
namespace {

std::unique_ptr<ClientState> make_client_state(const RpcEnvironment& network,
                                               const ConnectSettings& settings,
                                               AsyncRpcClient& rpc_client) {
  return std::make_unique<ClientState>(
      network.scheduler, rpc_client,
      SessionSettings{settings.mounter, settings.timeout_error, total_timeout_of(settings.rpc),
                      settings.rpc.logger, settings.max_delegations});
}

bool has_several_paths(const ClientOptions& rpc) {
  return rpc.connections > 1 || rpc.hosts.size() > 1 || rpc.fallback_port;
}

/// The steps from a connected RPC client to the export's root.
class Mounter {
 public:
  Mounter(const RpcEnvironment& network, const ConnectSettings& settings,
          AsyncRpcClient& rpc_client)
      : settings_(settings),
        rpc_client_(rpc_client),
        client_state_(make_client_state(network, settings, rpc_client)) {}

  Async<Result<Mounted>> run() {
    Result<void> step = co_await begin();
    if (step) {
      step = co_await find_root();
    }
    if (!step) {
      co_await client_state_->lease.end();
      co_return step.error();
    }
    traits_.takes_side_programs = co_await answers_nfsacl();
    client_state_->lease.start_renewals(mounted_.root.handle, of_root_);
    mounted_.takes_side_programs = traits_.takes_side_programs;
    const bool several = has_several_paths(settings_.rpc);
    mounted_.take_over_connections = [&lease = client_state_->lease, several] {
      lease.admit_connections(several);
    };
    mounted_.protocol =
        std::make_unique<V4Protocol>(rpc_client_, std::move(client_state_), traits_);
    co_return std::move(mounted_);
  }

 private:
  Async<Result<void>> begin() {
    Result<void> begun;
    for (const NfsVersion version : settings_.versions) {
      if (version == NfsVersion::v3) {
        continue;
      }
      mounted_.version = version;
      begun = co_await client_state_->lease.begin(version == NfsVersion::v4_1 ? 1 : 2);
      if (begun) {
        co_return begun;
      }
      if (begun.error().code != ErrorCode::version_unavailable) {
        break;
      }
    }
    co_return failed(begun.error());
  }

  Error failed(Error error) const {
    const std::string server = rpc_client_.server().to_string();
    if (error.code == ErrorCode::denied) {
      return export_error(settings_, Status::acces);
    }
    // A transient error is a reason to try again, and not to fall back to version 3, which has no
    // locks.
    const bool gave_no_reply = error.code == ErrorCode::timed_out;
    if (error.code == ErrorCode::overloaded || error.code == ErrorCode::unreachable) {
      error.code = ErrorCode::timed_out;
    }
    if (error.code == ErrorCode::version_unavailable) {
      error.message =
          fmt::format("{} does not offer NFS version {}; enable it there, or see vers=", server,
                      to_string(mounted_.version));
    } else {
      const bool may_be_no_server = lacks_program(error) || gave_no_reply;
      error.message =
          fmt::format("NFS version {} failed at {}: {}{}", to_string(mounted_.version), server,
                      error.message, may_be_no_server ? "; check proto= and port=" : "");
    }
    return error;
  }

  Async<Result<CompoundResult>> ask(Compound& compound) {
    const Caller mounter{settings_.mounter};
    const CallOptions options{.deadline = rpc_client_.clock().now() + kStepDeadline};
    FileResult<CompoundResult> answer =
        co_await client_state_->session.call(mounter, compound, options);
    if (!answer && rpc_client_.clock().now() >= *options.deadline) {
      co_return failed({ErrorCode::timed_out, ETIMEDOUT, "the server gave no reply"});
    }
    if (!answer) {
      co_return answer.error().number == EACCES ? export_error(settings_, Status::acces)
                                                : failed(bad_reply_error());
    }
    if (!answer->ok()) {
      const Status status = answer->status();
      co_return export_error(settings_, status == Status::symlink ? Status::notdir : status);
    }
    co_return std::move(*answer);
  }

  /// With `fsid=0`, a path can mean one directory to MOUNT and another to version 4. A mount that
  /// names no version uses MOUNT's meaning, if the server answers MOUNT on this connection.
  Async<Result<void>> find_root() {
    if (settings_.versions.back() == NfsVersion::v3 && settings_.path != "/") {
      mounted_.root.handle = co_await ask_mount();
    }
    if (!mounted_.root.handle.empty()) {
      const Result<void> examined = co_await examine_root();
      if (examined || examined.error().code == ErrorCode::timed_out) {
        co_return examined;
      }
    }
    const Result<void> walked = co_await walk_to_root();
    if (!walked) {
      co_return walked;
    }
    co_return co_await examine_root();
  }

  /// The root's filehandle from MOUNT. Empty if the server gives none.
  Async<FileHandle> ask_mount() {
    using nfs::mount3::Mount;
    Call call = nfs::make_call<Mount>({settings_.path});
    const auto results = co_await call_side_program<Mount>(std::move(call));
    co_return results && results->status == Status::ok ? v3::from_wire(results->fhandle)
                                                       : FileHandle();
  }

  /// A call of a program that the server need not have.
  template <typename Procedure>
  Async<std::optional<typename Procedure::Results>> call_side_program(Call call) {
    call.credentials = settings_.mounter;
    call.deadline = kStepDeadline;
    const Result<Reply> reply = co_await rpc_client_.call(std::move(call));
    co_return reply ? nfs::decode<typename Procedure::Results>(reply->results) : std::nullopt;
  }

  /// A name at a time, since a session bounds the length of a COMPOUND.
  Async<Result<void>> walk_to_root() {
    std::vector<std::string> names(1);
    for (const auto part : std::views::split(settings_.path, '/')) {
      if (std::string name(part.begin(), part.end()); !name.empty() && name != ".") {
        names.push_back(std::move(name));
      }
    }
    for (const std::string& name : names) {
      Compound compound(wire::Opcode::lookup);
      if (name.empty()) {
        compound.add<wire::Putrootfh>();
      } else if (name == "..") {
        compound.putfh(mounted_.root.handle).add<wire::Lookupp>();
      } else {
        compound.putfh(mounted_.root.handle).add<wire::Lookup>({name});
      }
      Result<CompoundResult> answer = co_await ask(add_getfh(compound));
      if (!answer) {
        co_return answer.error();
      }
      std::optional<FileHandle> handle = take_handle(*answer);
      if (!handle) {
        co_return failed(bad_reply_error());
      }
      mounted_.root.handle = std::move(*handle);
    }
    co_return {};
  }

  Async<Result<void>> examine_root() {
    using enum wire::Attribute;
    const wire::Bitmap of_the_server{supported_attrs, lease_time, maxfilesize, maxread, maxwrite};
    Compound compound(wire::Opcode::getattr);
    compound.putfh(mounted_.root.handle)
        .add<wire::Getattr>(kStatAttributes | of_the_server, kStatResultsSize + 128);
    Result<CompoundResult> answer = co_await ask(compound);
    if (!answer) {
      co_return answer.error();
    }
    const auto results = answer->take<wire::Getattr>();
    const MaybeAttributes attributes = results ? from_wire(results->attributes) : std::nullopt;
    if (!attributes) {
      co_return failed(bad_reply_error());
    }
    if (!S_ISDIR(attributes->mode)) {
      co_return export_error(settings_, Status::notdir);
    }
    const wire::Fattr& sent = results->attributes;
    mounted_.root.attributes = *attributes;
    mounted_.numeric_owners = sent.owner && id_from_wire(sent.owner->text);
    traits_.supported = sent.supported_attrs.value_or(wire::Bitmap());
    traits_.limits = agree_limits(settings_, {sent.maxread.value_or(0), sent.maxwrite.value_or(0),
                                              sent.maxfilesize.value_or(0)});
    of_root_ = sent;
    co_return {};
  }

  /// Whether NFSACL accepts our filehandles. A server whose versions have different filehandles
  /// would call each of ours stale.
  Async<bool> answers_nfsacl() {
    using nfs::acl3::Getacl;
    const FileHandle& root = mounted_.root.handle;
    if (root.size() > nfs::v3::FileHandle::kCapacity) {
      co_return false;
    }
    Call call = nfs::make_call<Getacl>({v3::to_wire(root), nfs::acl3::kFullMask});
    const auto results = co_await call_side_program<Getacl>(std::move(call));
    co_return results && (results->status == Status::ok || results->status == Status::notsupp);
  }

  const ConnectSettings& settings_;
  AsyncRpcClient& rpc_client_;
  std::unique_ptr<ClientState> client_state_;
  Mounted mounted_;
  ServerTraits traits_;
  wire::Fattr of_root_;
};

}  // namespace

Async<Result<Mounted>> mount(const RpcEnvironment& network, const ConnectSettings& settings,
                             AsyncRpcClient& rpc_client) {
  Mounter mounter(network, settings, rpc_client);
  co_return co_await mounter.run();
}

std::unique_ptr<Protocol> inherit_protocol(const RpcEnvironment& network,
                                           const ConnectSettings& settings,
                                           const RemoteExport& remote, Limits limits,
                                           Features features) {
  ServerTraits traits{.limits = limits, .takes_side_programs = remote.takes_side_programs};
  if (features.umask) {
    traits.supported.add(wire::Attribute::mode_umask);
  }
  if (features.xattrs) {
    traits.supported.add(wire::Attribute::xattr_support);
  }
  std::unique_ptr<ClientState> state = make_client_state(network, settings, *remote.rpc_client);
  state->lease.inherit(remote.root.handle);
  state->lease.admit_connections(has_several_paths(settings.rpc));
  return std::make_unique<V4Protocol>(*remote.rpc_client, std::move(state), traits);
}

}  // namespace rpcrdma::client::v4
