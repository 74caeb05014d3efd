#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <variant>

namespace rpcrdma {

/// What kind of thing went wrong. Later releases may add values.
enum class ErrorCode : std::uint8_t {
  invalid_argument,       ///< A URL, option or setting is wrong.
  system,                 ///< This machine refused something; `number` says why.
  no_device,              ///< No RDMA device serves the address.
  unreachable,            ///< No connection could be made, or the one that was needed is gone.
  timed_out,              ///< The call's time ran out. The server may or may not have run it.
  cancelled,              ///< The call was given up. The server may or may not have run it.
  overloaded,             ///< A queue is at its limit. The call was not sent.
  too_large,              ///< The call is over a size limit. It was not sent.
  undeliverable,          ///< The transport cannot carry this call or its reply; others work.
  bad_reply,              ///< The server's answer makes no sense.
  denied,                 ///< The server refused the credentials.
  program_unavailable,    ///< The server does not offer the program,
  version_unavailable,    ///< or this version of it,
  procedure_unavailable,  ///< or this procedure.
  bad_arguments,          ///< The server could not decode the arguments.
  server_fault,           ///< The server failed while it ran the call.
};

struct VersionRange {
  std::uint32_t lowest = 0;
  std::uint32_t highest = 0;
};

struct Error {
  ErrorCode code = ErrorCode::system;
  int number = 0;       ///< The nearest errno value, positive.
  std::string message;  ///< One line for people: the cause and, where there is one, the remedy.

  VersionRange versions{};        ///< With `version_unavailable`: those that the server offers.
  std::uint32_t auth_status = 0;  ///< With `denied`: the server's auth_stat (RFC 5531 §9).
};

/// A value or the error that took its place. Reading the side that is absent is a bug, and throws.
/// It owns what it holds, and may go to any thread that its value may.
template <typename Value, typename Failure = Error>
class [[nodiscard]] Result {
 public:
  Result(Value value) : state_(std::in_place_index<0>, std::move(value)) {}
  Result(Failure failure) : state_(std::in_place_index<1>, std::move(failure)) {}

  explicit operator bool() const noexcept { return state_.index() == 0; }

  Value& operator*() & { return std::get<0>(state_); }
  const Value& operator*() const& { return std::get<0>(state_); }
  Value&& operator*() && { return std::get<0>(std::move(state_)); }
  Value* operator->() { return &std::get<0>(state_); }
  const Value* operator->() const { return &std::get<0>(state_); }

  const Failure& error() const { return std::get<1>(state_); }

 private:
  std::variant<Value, Failure> state_;
};

template <typename Failure>
class [[nodiscard]] Result<void, Failure> {
 public:
  Result() = default;
  Result(Failure failure) : failure_(std::move(failure)) {}

  explicit operator bool() const noexcept { return !failure_.has_value(); }

  const Failure& error() const { return failure_.value(); }

 private:
  std::optional<Failure> failure_;
};

}  // namespace rpcrdma
