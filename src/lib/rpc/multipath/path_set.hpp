#pragma once

// src/lib/rpc/multipath owns a client's paths to its server (`nconnect`, several hosts, and the TCP
// fallback). It runs on the loop's thread, drives client/connection.hpp, and calls back into
// ClientCore through Path::Owner.
//
// PathSet makes the paths from the client's options, keeps them open while the client is in use,
// and says which path a call is to take. With one path it decides nothing.

#include <algorithm>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "lib/rpc/multipath/fallback.hpp"
#include "lib/rpc/multipath/known_server.hpp"
#include "lib/rpc/multipath/path.hpp"

namespace rpcrdma::rpc {

class PathSet final : private Path::Group {
 public:
  PathSet(Path::Context context, const Url& server);

  auto begin() { return paths_.begin(); }
  auto end() { return paths_.end(); }
  bool is_single() const { return only_ != nullptr; }

  /// Whether some path's PoisonDetector has a say in what is sent.
  bool holds_calls() const {
    return is_single() ? only_->holds_calls() : std::ranges::any_of(paths_, &Path::holds_calls);
  }

  /// As in Client.
  void connect(Function<void(Result<void>)> on_done);
  void reconnect();
  void shut_down();

  /// A call has been made.
  void need(const Call& call, TimePoint now);

  /// The path that has this connection open, if any.
  Path* find(ConnectionId id);

  /// The path that the call is to go out on now. None means that it must wait.
  Path* choose(const PendingCall& pending, TimePoint now);

  /// Fills in the connections, the memory and the fallback.
  void describe(ClientStatus& status) const;

  /// Why no path is open, or nothing if one is.
  std::string trouble() const;

 private:
  /// One try of each host, for those who asked to connect.
  struct Round {
    explicit Round(Scheduler& scheduler) : timer(scheduler) {}

    std::vector<Function<void(Result<void>)>> handlers;
    std::size_t undecided = 0;
    bool has_asked_standbys = false;
    std::optional<Error> first_error;
    Timer timer;
  };

  bool has_open_path() const override;
  bool has_open_path_beside(const Path& path) const override;
  bool is_in_use() const override;
  bool carried_on_without(const Path& path, TimePoint since) const override;
  bool admits_server_of(const Path& path) override;
  void check_open_paths() override;
  introduction::LiveConnections live() const override;
  void on_connected(Path& path, bool after_outage) override;
  void on_changed(Path& path) override;

  void add_paths(const Url& server);
  bool has_connected_path() const;
  void wake();
  void review();
  void ask(bool standbys);
  void end_round(const Result<void>& outcome);

  /// Lower is better. None if the call may not use the path.
  std::optional<int> rank(const Path& path, const PendingCall& pending) const;
  Path* choose_among_several(const PendingCall& pending, TimePoint now);
  const Path* path_for_small_calls(const PendingCall& pending, int best, TimePoint now) const;

  Path::Context context_;
  Scheduler& scheduler_;
  std::unique_ptr<transport::ChannelFactory> factory_;
  std::unique_ptr<transport::ChannelFactory> standby_factory_;
  std::deque<Path> paths_;  ///< The standbys come last.
  Path* only_ = nullptr;    ///< Set if there is just one.
  std::optional<Fallback> fallback_;
  std::shared_ptr<Round> round_;
  KnownServer server_;

  std::uint64_t turns_ = 0;
  std::optional<TimePoint> small_call_at_;
  bool was_connected_ = false;  ///< At the latest review.
  bool was_asleep_ = false;     ///< At the latest review, the paths that worked were idle.
  bool is_shut_down_ = false;
  Timer absence_;
};

}  // namespace rpcrdma::rpc
