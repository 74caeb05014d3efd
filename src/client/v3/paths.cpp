#include "client/v3/paths.hpp"

#include <fmt/core.h>

#include <set>
#include <tuple>

#include "client/v3/conversions.hpp"
#include "support/errors.hpp"

namespace rpcrdma::client::v3 {
namespace {

/// Both ends of a path, as exports tell them apart.
using Ends = std::tuple<Transport, Address, Address>;

Ends ends_of(const ConnectionStatus& connection) {
  return {connection.transport, connection.local.with_port(0), connection.peer};
}

/// What the server lets the mounter do with the export's root.
Result<std::uint32_t> rights_in(const Result<Reply>& reply) {
  if (!reply) {
    return reply.error();
  }
  const auto results = nfs::decode<wire::Access::Results>(reply->results);
  const int number = results ? nfs::errno_from_status(results->status) : EPROTO;
  if (!results || results->status != nfs::Status::ok) {
    return Error{ErrorCode::denied, number,
                 fmt::format("the export is refused on this path ({})", describe_errno(number))};
  }
  return results->access;
}

/// Shared by the RPC client's callbacks.
class PathVetter : public std::enable_shared_from_this<PathVetter> {
 public:
  PathVetter(AsyncRpcClient& rpc_client, Credentials mounter, FileHandle root)
      : rpc_client_(rpc_client), mounter_(std::move(mounter)), root_(std::move(root)) {
    if (const std::optional<ConnectionStatus> first = rpc_client.first_connection()) {
      approved_.insert(ends_of(*first));
    }
  }

  /// Asks on a path that is in use. If none answers, what was last learned stands.
  void learn_rights(Task then) {
    Call call = access_call();
    call.deadline = kAccessTimeout;
    rpc_client_.call_then(std::move(call), [self = shared_from_this(),
                                            next = std::move(then)](const Result<Reply>& reply) {
      if (const Result<std::uint32_t> rights = rights_in(reply)) {
        self->rights_ = *rights;
      }
      next();
    });
  }

  void vet(const ConnectionStatus& connection, AsyncRpcClient::Verdict verdict) {
    // A path that was approved once stays so. If the export is withdrawn later, calls must fail,
    // and not wait for a path.
    if (approved_.contains(ends_of(connection))) {
      verdict({});
      return;
    }
    Call call = access_call();
    call.connection = connection.id;
    rpc_client_.call_then(
        std::move(call), [self = shared_from_this(), connection,
                          tell = std::move(verdict)](const Result<Reply>& reply) mutable {
          const Result<std::uint32_t> rights = rights_in(reply);
          // A successor has no first path, so the first that is given any rights stands for it.
          if (rights && !self->rights_ && self->approved_.empty()) {
            self->rights_ = *rights;
          }
          if (!rights || *rights == self->rights_) {
            tell(self->decide(connection, rights));
            return;
          }
          // The root's own mode may have changed since we last looked.
          self->learn_rights([self, connection, rights, tell_now = std::move(tell)] {
            tell_now(self->decide(connection, rights));
          });
        });
  }

 private:
  static constexpr std::size_t kMaxApproved = 1024;
  static constexpr Duration kAccessTimeout = std::chrono::seconds(5);

  Call access_call() const {
    Call call = nfs::make_call<wire::Access>({to_wire(root_), access_to_ask(true)});
    call.credentials = mounter_;
    call.may_move = true;
    return call;
  }

  Result<void> decide(const ConnectionStatus& connection, const Result<std::uint32_t>& rights) {
    if (rights && *rights == rights_.value_or(*rights)) {
      if (approved_.size() == kMaxApproved) {
        approved_.clear();
      }
      approved_.insert(ends_of(connection));
      return {};
    }
    Error error =
        rights ? Error{ErrorCode::denied, EACCES, "the export gives other rights on this path"}
               : rights.error();
    error.message += fmt::format(
        "; check that the same server answers there, and that it exports to {} "
        "as to this machine's other addresses",
        connection.local.host());
    return error;
  }

  AsyncRpcClient& rpc_client_;
  Credentials mounter_;
  FileHandle root_;
  std::optional<std::uint32_t> rights_;
  std::set<Ends> approved_;
};

}  // namespace

void vet_paths(const ConnectSettings& settings, const RemoteExport& remote) {
  AsyncRpcClient& rpc_client = *remote.rpc_client;
  if (rpc_client.status().connections.size() > 1) {
    const auto vetter =
        std::make_shared<PathVetter>(rpc_client, settings.mounter, remote.root.handle);
    vetter->learn_rights([] {});
    rpc_client.vet_connections(
        [vetter](const ConnectionStatus& connection, AsyncRpcClient::Verdict verdict) {
          vetter->vet(connection, std::move(verdict));
        });
  }
}

}  // namespace rpcrdma::client::v3
