#pragma once

#include <fuse_lowlevel.h>

#include <cstdint>
#include <deque>
#include <memory>
#include <string_view>

#include "client/connect.hpp"
#include "client/file_system.hpp"
#include "mount/ledger.hpp"
#include "mount/options.hpp"
#include "mount/trimmer.hpp"
#include "mount/watchdog.hpp"

namespace rpcrdma::mount {

using client::Async;
using client::Node;
using client::NodePtr;
using client::Pending;

/// The largest write, and a page for its headers.
inline constexpr std::size_t kMaxRequestSize = client::kMaxTransferSize + 4096;

/// What every operation reaches through libfuse's user data.
struct Shared {
  static Shared& of(fuse_req_t request) {
    return *static_cast<Shared*>(fuse_req_userdata(request));
  }

  Scheduler& scheduler;
  client::FileSystem& files;
  bool synchronous = false;
  ServerLocks server_locks;
  fuse_session* session = nullptr;
  bool initialized = false;
  bool ending = false;                    ///< The requests that are left are being interrupted.
  std::uint32_t flags_for_handshake = 0;  ///< To add to libfuse's reply, until that is sent.
  Buffer received;  ///< Holds the request that is being begun. A large write takes it away.
  std::deque<pid_t> told_stale;  ///< The threads that were last given ESTALE, up to 1024.
  Ledger ledger;
  Trimmer trimmer{ledger, files.max_nodes()};
  Watchdog watchdog{scheduler, files};
  client::TaskGroup operations{scheduler};
};

/// One request from the kernel about one node. It gets exactly one reply.
class Request {
 public:
  Request(fuse_req_t raw, NodePtr about);
  Request(Request&& other) noexcept;
  Request& operator=(Request&&) = delete;
  ~Request();

  client::FileSystem& files() const noexcept { return shared.files; }
  client::Interruption* interruption() const noexcept { return &entry_->interruption; }
  void set_wait(Wait wait) { shared.watchdog.set_wait(entry_, wait); }

  /// The process that asked, with its groups; or, given an open file, its opener.
  client::Caller caller(const client::OpenFilePtr& file = nullptr) const;

  /// Lets any signal end the operation, as it ends a wait for a local lock.
  void yield_to_signals();

  /// The open file that the kernel means.
  client::OpenFilePtr file(const fuse_file_info& info) const;

  /// For one of libfuse's reply functions.
  [[nodiscard]] fuse_req_t finish();

  void reply_error(int number);

  /// Whether this thread has been given ESTALE since it was last asked. The kernel tries a system
  /// call only once more, so a second ESTALE may reach the caller.
  bool take_stale_mark();

  template <typename Value>
  void reply_status(const client::Outcome<Value>& outcome) {
    reply_error(outcome ? 0 : outcome.error().number);
  }

  void reply_attributes(const client::Outcome<void>& outcome);

  /// Makes the kernel ask for the node's attributes before it next uses them. It never blocks.
  void expire_attributes() const;

  /// Replies with a name in this directory, and lends its node to the kernel.
  void reply_entry(std::string_view name, const client::Outcome<NodePtr>& found);

  /// Describes a name in this directory.
  fuse_entry_param entry(std::string_view name, const Node& named) const;

  /// Has the kernel remember that a name is missing from this directory, as long as is safe.
  void reply_missing(std::string_view name);

  Shared& shared;
  NodePtr node;

 private:
  fuse_req_t raw_;
  Watchdog::Entry entry_;
};

/// Runs `operation` on the node. libfuse's arguments are gone by its first wait, so pass copies.
template <typename... Parameters, typename... Arguments>
void start(fuse_req_t raw, fuse_ino_t id, Async<void> (*operation)(Request, Parameters...),
           Arguments&&... arguments) {
  Shared& shared = Shared::of(raw);
  shared.trimmer.keep_to_limit();
  if (NodePtr node = shared.ledger.use(id)) {
    shared.operations.spawn(
        operation(Request(raw, std::move(node)), std::forward<Arguments>(arguments)...));
  } else {
    fuse_reply_err(raw, ESTALE);
  }
}

}  // namespace rpcrdma::mount
