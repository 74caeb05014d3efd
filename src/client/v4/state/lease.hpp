#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "client/v4/state/callbacks.hpp"
#include "client/v4/state/state_manager.hpp"

namespace rpcrdma::client::v4 {

/// This mount's NFSv4 lease (RFC 8881 §2.4 and §8.3). It gets a client id and a session, renews the
/// lease, and replaces both when the server has lost them.
class Lease final : Session::RecoveryHandler {
 public:
  Lease(AsyncRpcClient& rpc_client, Session& session, StateManager& state);
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() = default;

  /// Tries once to get a client id and a session. A minor version that the server lacks gives
  /// `version_unavailable`.
  Async<Result<void>> begin(std::uint32_t minor_version);

  /// `root` is the file whose `lease_time` attribute each renewal reads.
  void start_renewals(FileHandle root, const wire::Fattr& attributes);

  /// From now on each new connection joins the session. With `several_paths` it must first prove
  /// to lead to the same server (RFC 8881 §2.10.5).
  void admit_connections(bool several_paths);

  /// For a successor, in place of begin() and start_renewals(). The first takes the predecessor's
  /// identity and stateids, and makes no call. The second joins the server in the background.
  void inherit(FileHandle root);
  void take_over();

  /// Destroys the session and the client id at the server, if it answers soon, and stops the
  /// session.
  Async<void> end();

  /// By the server scope that it gave in EXCHANGE_ID.
  bool is_with_rpcrdmad() const { return server_.scope.starts_with("rpcrdma-"); }

 private:
  /// What is left to do before calls may go on.
  enum class Stage : std::uint8_t { reclaim, announce, done };

  void on_session_lost() override;
  void on_status_flags(std::uint32_t flags) override;

  Async<Result<void>> establish(const Caller& task);
  Async<Result<void>> exchange_id(const Caller& task);
  Async<Result<void>> create_session(const Caller& task);
  Async<Result<void>> restore_state(const Caller& task);
  Async<void> recover(const Caller& task);
  Async<void> renew(const Caller& task);
  void renew_now();
  void note_length(const wire::Fattr& attributes);
  Async<void> test_stateids(const Caller& task);
  wire::ExchangeId::Arguments exchange_id_arguments() const;
  Async<bool> destroy(TimePoint deadline);
  Async<void> restart_as_new_client(TimePoint deadline);

  // lease_saving.cpp
  struct Saved;
  void save();
  Async<void> rejoin(const Caller& task);

  // lease_paths.cpp
  Async<void> admit(const Caller& task, ConnectionStatus connection,
                    AsyncRpcClient::Verdict verdict);
  Async<Result<void>> check_server(const Caller& task, const ConnectionStatus& connection);
  bool accept_other_server(const wire::ServerIdentity& other, const ConnectionStatus& connection);
  Async<Result<void>> check_rights(const Caller& task, const ConnectionStatus& connection);
  Async<Result<std::uint32_t>> rights_on(const Caller& task, ConnectionId connection);
  Async<void> bind(const Caller& task, std::optional<ConnectionId> connection);

  AsyncRpcClient& rpc_client_;
  Session& session_;
  StateManager& state_;
  std::shared_ptr<CallbackTargets> callback_targets_;

  std::string co_ownerid_;
  wire::Verifier co_verifier_ = 0;  ///< A new value tells the server that we have restarted.
  std::optional<std::string> scope_of_co_verifier_;
  std::optional<wire::ClientId> client_;
  std::uint32_t create_session_sequence_ = 0;  ///< The sequence number of CREATE_SESSION.
  wire::ServerIdentity server_;
  std::optional<std::string> scope_of_state_;
  std::optional<wire::SessionId> latest_session_;
  bool has_backchannel_ = false;

  FileHandle root_;
  Duration length_ = std::chrono::seconds(90);
  bool renewal_wanted_ = false;
  Condition renewal_;

  bool several_paths_ = false;
  wire::ServerIdentity first_server_;
  /// The addresses and ports where the server has answered.
  std::set<std::string> server_addresses_;
  /// Our addresses to which the server gives the usual rights.
  std::set<std::string> trusted_sources_;
  std::set<std::string> refused_sources_;
  std::set<ConnectionId> admitted_;  ///< Some may have closed.

  Stage stage_ = Stage::done;
  StateManager::Reclaimed reclaimed_;
  bool recovering_ = false;
  bool testing_stateids_ = false;
  TimePoint recovered_at_;
  Duration recovery_gap_{};  ///< It grows while sessions are lost as soon as they are made.
  TimePoint next_binding_;
  bool is_rejoining_ = false;
  Record saved_;
};

}  // namespace rpcrdma::client::v4
