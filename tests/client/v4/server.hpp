#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "nfs/v4/operations.hpp"
#include "rpcrdma/server.hpp"

namespace rpcrdma::client {

/// A version 4 server for one client, which is strict about slots and stateids and can be told to
/// misbehave. Its export is `/data`, and a file's handle is its name.
class V4Script {
 public:
  using Opcode = nfs::v4::Opcode;
  using Status = nfs::Status;

  struct Held {
    std::string file;
    std::string owner;
    bool is_lock = false;
    std::vector<nfs::v4::Lock::Arguments> locks;
  };

  V4Script();

  Program program();

  /// Forgets the client. With `grace` it takes reclaims afterwards.
  void restart(bool grace);
  void revoke_locks();

  /// Answers the calls whose replies were held.
  void release();

  std::size_t count(bool locks) const;

  // What it is like.
  std::string name = "one";
  std::uint32_t newest_minor_version = 2;
  std::uint32_t slots = 4;
  std::uint32_t max_request_size = UINT32_MAX;  ///< Of its next session.
  std::uint32_t lease_seconds = 90;
  std::string owner_of_files = "1000";
  std::uint64_t size_of_files = 0;
  bool delegates = false;
  bool refuses_writes_under_locks = false;
  std::uint32_t flags = 0;

  /// The next runs of each operation fail with these, and do nothing.
  std::map<Opcode, std::deque<Status>> errors;

  /// The next calls are turned away with these, unread.
  std::deque<Refusal> refusals;

  /// A call that runs this operation gets no reply until release().
  std::optional<Opcode> holds;

  /// May change each reply's bytes.
  std::function<void(Buffer&)> garble;

  /// Hears of each operation that has run, with the current file, before the reply goes.
  std::function<void(Opcode, const std::string&)> on_run;

  // What it has seen.
  std::set<std::string> files{"a", "b"};
  std::map<Opcode, int> runs;  ///< Those that worked.
  std::map<std::uint64_t, Held> state;
  std::vector<std::string> client_names;
  std::set<nfs::v4::Verifier> co_verifiers;
  std::size_t calls = 0;
  std::vector<std::pair<Request, Message>> held;

 protected:
  std::uint64_t session_ = 0;
  ConnectionId backchannel_ = 0;

 private:
  struct Slot {
    std::uint32_t sequence = 0;
    std::optional<Message> reply;
  };

  /// One COMPOUND.
  struct Run {
    XdrReader& arguments;
    XdrWriter results;
    std::string current;
    std::string saved;
    std::uint64_t current_state = 0;
    Slot* slot_to_fill = nullptr;
    const Message* kept_reply = nullptr;
  };

  template <typename Operation>
  using Arguments = const typename Operation::Arguments&;

  template <typename Operation, typename Handler>
  void on(Handler handler);

  void add_session_operations();
  void add_file_operations();
  void add_open_operations();
  void add_lock_operations();
  nfs::v4::Sequence::Results sequence(Run& run, Arguments<nfs::v4::Sequence> arguments);
  nfs::v4::Fattr attributes_of(const std::string& file) const;
  std::uint64_t state_of(const Held& wanted);
  Status check(const nfs::v4::Stateid& id) const;
  void answer(Request request);

  std::map<Opcode, std::function<Status(Run&)>> operations_;
  std::uint64_t last_id_ = 0;
  std::uint64_t client_ = 0;
  bool confirmed_ = false;
  std::vector<Slot> slots_;
  bool in_grace_ = false;
  ConnectionId connection_ = 0;
};

/// The same on a real connection.
class ScriptedV4Server : public V4Script {
 public:
  explicit ScriptedV4Server(EventLoop& loop) : rpc(loop) { rpc.serve(program()); }

  std::uint16_t listen(const std::string& host, std::uint16_t port = 0);

  /// Sends CB_SEQUENCE and then one operation, and stores the callback's status.
  void call_back(nfs::v4::callback::Opcode opcode, const Message& arguments,
                 std::optional<Status>& status);

  Server rpc;
};

}  // namespace rpcrdma::client
