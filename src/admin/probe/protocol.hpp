#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "nfs/xdr/procedure.hpp"

/// The probe: a source and a sink of pattern.hpp's bytes. It touches no file, and no mount needs
/// it.
namespace rpcrdma::probe {

/// In the range that RFC 5531 §8.3 leaves to local use.
inline constexpr std::uint32_t kProgram = 0x2052444d;
inline constexpr std::uint32_t kVersion = 1;

/// As much as one READ or WRITE moves.
inline constexpr std::uint32_t kMaxSize = 1U << 20;

struct SourceArguments {
  std::uint64_t position = 0;
  std::uint32_t size = 0;

  static void fields(auto& self, auto& wire) { wire(self.position, self.size); }
};

struct SourceResults {
  Buffer data;

  static void fields(auto& self, auto& wire) { wire.bulk(self.data, kMaxSize); }
};

struct SinkArguments {
  std::uint64_t position = 0;
  Buffer data;

  static void fields(auto& self, auto& wire) {
    wire(self.position);
    wire.bulk(self.data, kMaxSize);
  }
};

struct SinkResults {
  std::uint32_t size = 0;               ///< The bytes that arrived.
  std::optional<std::uint32_t> damage;  ///< The offset of the first wrong one.

  static void fields(auto& self, auto& wire) { wire(self.size, self.damage); }
};

struct Source : nfs::Procedure<kProgram, kVersion, 1, SourceArguments, SourceResults, 4> {
  static constexpr std::size_t max_bulk_size(const Arguments& arguments) { return arguments.size; }
};

using Sink = nfs::Procedure<kProgram, kVersion, 2, SinkArguments, SinkResults, 12>;

}  // namespace rpcrdma::probe
