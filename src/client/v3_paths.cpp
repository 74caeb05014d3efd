#include "client/v3_paths.hpp"

#include <fmt/core.h>

#include <set>
#include <tuple>

#include "client/v3_conversions.hpp"
#include "nfs/acl_hints.hpp"
#include "support/errors.hpp"

namespace rpcrdma::client::v3 {
namespace {

template <typename... Procedures>
bool is_one_of(const Call& call) {
  return ((call.program == Procedures::kProgram && call.procedure == Procedures::kNumber) || ...);
}

/// Both ends of a path, as exports tell them apart.
using Ends = std::tuple<Transport, Address, Address>;

Ends ends_of(const ConnectionStatus& connection) {
  return {connection.transport, connection.local.with_port(0), connection.peer};
}

Result<void> judge_path(const Address& local, const Result<Reply>& reply) {
  if (!reply) {
    return reply.error();
  }
  const auto status = static_cast<nfs::Status>(XdrReader(reply->results).get_u32());
  if (status == nfs::Status::ok) {
    return {};
  }
  const int number = nfs::errno_from_status(status);
  return Error{ErrorCode::denied, number,
               fmt::format("the export is refused on this path ({}); check that the same server "
                           "answers there, and that it exports to {}",
                           describe_errno(number), local.host())};
}

class PathVetter {
 public:
  PathVetter(Channel& channel, Credentials mounter, Handle root)
      : channel_(channel), mounter_(std::move(mounter)), root_(std::move(root)) {
    if (const std::optional<ConnectionStatus> first = channel.first_connection()) {
      approved_->insert(ends_of(*first));
    }
  }

  void operator()(const ConnectionStatus& connection, Channel::Verdict verdict) const {
    // If an export is withdrawn later, calls are to fail, and not to wait for a path.
    if (approved_->contains(ends_of(connection))) {
      verdict({});
      return;
    }
    Call call = nfs::make_call<wire::Getattr>(to_wire(root_));
    call.credentials = mounter_;
    call.connection = connection.id;
    channel_.call_then(std::move(call), [approved = approved_, connection,
                                         tell = std::move(verdict)](const Result<Reply>& reply) {
      const Result<void> judged = judge_path(connection.local, reply);
      if (judged) {
        if (approved->size() == kMaxApproved) {
          approved->clear();
        }
        approved->insert(ends_of(connection));
      }
      tell(judged);
    });
  }

 private:
  static constexpr std::size_t kMaxApproved = 1024;

  Channel& channel_;
  Credentials mounter_;
  Handle root_;
  std::shared_ptr<std::set<Ends>> approved_ = std::make_shared<std::set<Ends>>();
};

}  // namespace

bool may_run_twice(const Call& call) {
  return is_one_of<wire::Getattr, wire::Lookup, wire::Access, wire::Readlink, wire::Read,
                   wire::Readdir, wire::Readdirplus, wire::Fsstat, wire::Fsinfo, wire::Commit,
                   nfs::acl3::Getacl, nfs::acl_hints::FindPlain>(call);
}

void vet_paths(const ConnectSettings& settings, const Attachment& attachment) {
  Channel& channel = *attachment.channel;
  if (channel.status().connections.size() > 1) {
    channel.vet_connections(PathVetter(channel, settings.mounter, attachment.root.handle));
  }
}

}  // namespace rpcrdma::client::v3
