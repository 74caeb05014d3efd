#pragma once

#include <cstdint>
#include <optional>

namespace rpcrdma::nfs {

/// A WRITE that goes to the end of the file, wherever that is. NFS has none, so between our own
/// ends it travels as an offset that no file can have, and that any other server refuses.
///
/// The reply cache makes it run once, but a crash can come between the write and its record. So a
/// first try names the server's instance, and another instance refuses it with XDEV. If it may have
/// run, the client sends a repeat, which writes only what the file lacks.
struct Append {
  enum class Kind : std::uint8_t { first = 0xa5, repeat = 0xa6 };

  static constexpr unsigned kValueBits = 56;
  static constexpr std::uint64_t kValueMask = (std::uint64_t{1} << kValueBits) - 1;

  static constexpr Append first(std::uint64_t write_verifier) noexcept {
    return {Kind::first, (write_verifier ^ (write_verifier >> kValueBits)) & kValueMask};
  }

  /// The first try cannot have landed before `earliest`.
  static constexpr Append repeat(std::uint64_t earliest) noexcept {
    return {Kind::repeat, earliest & kValueMask};
  }

  static constexpr std::optional<Append> in(std::uint64_t offset) noexcept {
    const auto kind = static_cast<Kind>(offset >> kValueBits);
    return kind == Kind::first || kind == Kind::repeat
               ? std::optional(Append{kind, offset & kValueMask})
               : std::nullopt;
  }

  constexpr std::uint64_t as_offset() const noexcept {
    return static_cast<std::uint64_t>(kind) << kValueBits | value;
  }

  bool operator==(const Append&) const = default;

  Kind kind = Kind::first;
  std::uint64_t value = 0;
};

}  // namespace rpcrdma::nfs
