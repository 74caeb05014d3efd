#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string_view>

#include "rpcrdma/address.hpp"
#include "rpcrdma/buffer.hpp"
#include "rpcrdma/call.hpp"
#include "rpcrdma/export.hpp"
#include "rpcrdma/function.hpp"
#include "rpcrdma/message.hpp"
#include "rpcrdma/status.hpp"
#include "rpcrdma/url.hpp"

namespace rpcrdma {

namespace detail {
struct RequestState;
}

/// Answers at the RPC level (RFC 5531 §9), for a call that has no results to give.
enum class Refusal : std::uint8_t {
  bad_arguments,     ///< GARBAGE_ARGS
  server_fault,      ///< SYSTEM_ERR
  weak_credentials,  ///< AUTH_TOOWEAK
};

/// A call that awaits its answer. Keep it for as long as the work takes, and move it to any thread.
///
/// reply() and refuse() end it: nothing else may be called afterwards. One that is destroyed
/// unanswered is refused as `server_fault`, so no caller is left waiting. It may outlive its
/// connection and its server, but not their loop.
class RPCRDMA_EXPORT Request {
 public:
  explicit Request(std::unique_ptr<detail::RequestState> state) noexcept;
  Request(Request&& other) noexcept;
  Request& operator=(Request&& other) noexcept;
  ~Request();

  std::uint32_t program() const noexcept;
  std::uint32_t version() const noexcept;
  std::uint32_t procedure() const noexcept;
  const std::optional<Credentials>& credentials() const noexcept;  ///< None means AUTH_NONE.
  std::string_view machine_name() const noexcept;  ///< What AUTH_SYS claims; any bytes.
  const Message& arguments() const noexcept;

  ConnectionId connection() const noexcept;
  Transport transport() const noexcept;
  const Address& peer() const noexcept;

  /// The credit grant that the client last heard of: how many calls it may have in progress on this
  /// connection. Only a reply raises the grant, so a server that holds this many calls unanswered
  /// hears no more from the connection.
  std::uint32_t credits() const noexcept;

  /// A time by which the call had reached this machine, the same for calls that came together. What
  /// was found out after it, even for another call, is fresh enough to answer this one.
  TimePoint arrived_by() const noexcept;

  /// Room for a bulk result, with unspecified contents. Where it can be, this is registered memory
  /// that goes to the wire without a copy. Fill it, then pass the filled part to put_bulk.
  Buffer bulk_buffer(std::size_t size);

  /// Results over kMaxMessageSize are logged, and the call is refused as `server_fault`.
  void reply(Message results);
  void refuse(Refusal refusal);

  /// Gives the caller this error, if RPC has an answer for its code, and otherwise `server_fault`.
  /// Its message does not travel.
  void refuse(const Error& error);

 private:
  std::unique_ptr<detail::RequestState> state_;
};

struct Procedure {
  /// Runs on the loop, so it must not block: hand slow work, with the request, to another thread.
  Function<void(Request)> handler;

  /// Marks the procedure as non-idempotent, so that its replies go into the duplicate request cache
  /// (DRC). A retransmission then gets the first copy's reply, even on a new connection and while
  /// the first copy is still running.
  bool run_once = false;
};

/// One version of an RPC program. Procedure 0 answers with nothing, unless it is listed.
/// Its server owns it, and frees its handlers on the loop, one turn after it is itself destroyed.
struct Program {
  std::uint32_t number = 0;
  std::uint32_t version = 0;
  std::map<std::uint32_t, Procedure> procedures;
};

}  // namespace rpcrdma
