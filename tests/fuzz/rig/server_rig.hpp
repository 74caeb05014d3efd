#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "fuzz/rig/fuzz.hpp"
#include "fuzz/rig/served_tree.hpp"
#include "nfs/xdr/codec.hpp"
#include "rpcrdma/server.hpp"
#include "server/service/file_service.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::fuzz {

std::string plain_xdr(const Message& message);

/// Decodes results, and requires that they are exactly what encoding them gives. So no padding
/// holds anything.
template <typename Results>
Results take_results(const Message& reply, XdrReader& reader) {
  const std::size_t start = reader.offset();
  std::optional<Results> results = nfs::decode<Results>(reader);
  require(results.has_value(), "results decode");
  require(plain_xdr(nfs::encode(*results)) ==
              text_of(reply.stream.bytes().subspan(start, reader.offset() - start)),
          "results hold nothing but their fields");
  return std::move(*results);
}

/// Overwrites, cuts or extends the bytes, as the rest of the input says.
void damage(std::string& bytes, Input& input);

/// The whole server, started afresh for one input, and bare TCP connections to it.
class ServerRig {
 public:
  /// Each has a connection. Two share 127.0.0.1, one is at 127.0.0.2, and the last is in no export.
  static constexpr std::size_t kPeers = 4;
  static constexpr std::size_t kOtherId = 3;

  struct Sent {
    std::size_t peer = 0;
    std::uint8_t user = 0;  ///< Picks the credentials. 0 is root.
    std::uint32_t program = 0;
    std::uint32_t version = 0;
    std::uint32_t procedure = 0;
    std::string arguments;
    std::uint32_t xid = 0;  ///< 0 for a new one.
  };

  /// The bits of `style` choose indexed handles and `crossmnt`.
  explicit ServerRig(std::uint8_t style);
  ServerRig(const ServerRig&) = delete;
  ServerRig& operator=(const ServerRig&) = delete;

  /// Requires that no further reply comes, and that nothing guarded has changed.
  ~ServerRig();

  /// Sets the XID, and gives the results unless RPC refused the call.
  std::optional<Message> call(Sent& sent);

  void disconnect(std::size_t peer);
  void reload();

  /// What follows the opcode of each callback's last result from now on.
  void answer_callbacks_with(std::string results) { callback_results_ = std::move(results); }

  /// While there are any, opening an exported file may wait for a recall.
  bool has_write_delegations() const { return service_->report().write_delegation_count > 0; }

  void restart(bool hands_over);

  /// A regular file, a directory and a symlink of `rw` come first. Some are stolen from another
  /// host.
  std::vector<storage::Handle> known_handles();

 private:
  struct Line {
    UniqueFd socket;
    std::string incoming;
    std::string outgoing;
  };

  void start(server::HandoverState saved_state);
  server::HandoverState stop(bool hands_over);
  Line& line_of(std::size_t peer);
  std::string await_record(Line& line);

  ServedTree& tree_;
  EventLoop& loop_;
  const bool indexes_;
  const bool crosses_;
  bool is_narrow_ = false;
  bool knows_secret_ = false;  ///< libFuzzer can learn it from a comparison, and send it.
  std::optional<server::FileService> service_;
  std::optional<Server> server_;
  server::CallbackPermit permit_;
  std::uint16_t port_ = 0;
  std::array<Line, kPeers> lines_;
  std::uint32_t last_xid_ = 0;
  std::string callback_results_ = std::string(4, '\0');
};

}  // namespace rpcrdma::fuzz
