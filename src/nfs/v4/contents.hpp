#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "nfs/v4/compound.hpp"

/// The operations on a file's contents (RFC 8881 §18, RFC 7862 §15). The bulk items here, and the
/// link text of CREATE, are those of RFC 8267 §6.1.
namespace rpcrdma::nfs::v4 {

struct Read : Operation<Opcode::read> {
  struct Arguments {
    StateId state;
    std::uint64_t offset = 0;
    std::uint32_t count = 0;

    static void fields(auto& self, auto& wire) { wire(self.state, self.offset, self.count); }
  };

  struct Results {
    Status status = Status::ok;
    bool eof = false;
    Buffer data;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire(self.eof);
        wire.bulk(self.data, kMaxData);
      }
    }
  };
};

struct Readlink : Operation<Opcode::readlink> {
  struct Results {
    Status status = Status::ok;
    Buffer target;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire.bulk(self.target, kMaxPath);
      }
    }
  };
};

struct Write : Operation<Opcode::write> {
  struct Arguments {
    StateId state;
    std::uint64_t offset = 0;
    Stability stability = Stability::unstable;
    Buffer data;

    static void fields(auto& self, auto& wire) {
      wire(self.state, self.offset, self.stability);
      wire.bulk(self.data, kMaxData);
    }
  };

  struct Results {
    Status status = Status::ok;
    std::uint32_t count = 0;
    Stability stability = Stability::unstable;
    Verifier verifier = 0;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire(self.count, self.stability, self.verifier);
      }
    }
  };
};

struct Commit : Operation<Opcode::commit> {
  struct Arguments {
    std::uint64_t offset = 0;
    std::uint32_t count = 0;  ///< 0 means the rest of the file.

    static void fields(auto& self, auto& wire) { wire(self.offset, self.count); }
  };

  struct Results {
    Status status = Status::ok;
    Verifier verifier = 0;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire(self.verifier);
      }
    }
  };
};

/// A peer may send a value that is not listed, since the answer to that is `union_notsupp`.
enum class Content : std::uint32_t { data, hole };

struct Seek : Operation<Opcode::seek> {
  struct Arguments {
    StateId state;
    std::uint64_t offset = 0;
    Content wanted = Content::data;

    static void fields(auto& self, auto& wire) { wire(self.state, self.offset, self.wanted); }
  };

  struct Results {
    Status status = Status::ok;
    bool eof = false;
    std::uint64_t offset = 0;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire(self.eof, self.offset);
      }
    }
  };
};

struct ExtentArguments {
  StateId state;
  std::uint64_t offset = 0;
  std::uint64_t length = 0;

  static void fields(auto& self, auto& wire) { wire(self.state, self.offset, self.length); }
};

struct Allocate : Operation<Opcode::allocate> {
  using Arguments = ExtentArguments;
};

struct Deallocate : Operation<Opcode::deallocate> {
  using Arguments = ExtentArguments;
};

/// From the saved file to the current one.
struct CopiedRange {
  StateId from_state;
  StateId to_state;
  std::uint64_t from_offset = 0;
  std::uint64_t to_offset = 0;
  std::uint64_t length = 0;  ///< 0 means the rest of the source.

  static void fields(auto& self, auto& wire) {
    wire(self.from_state, self.to_state, self.from_offset, self.to_offset, self.length);
  }
};

struct Clone : Operation<Opcode::clone> {
  using Arguments = CopiedRange;
};

/// Another server to copy from.
struct Location {
  static constexpr std::uint32_t kByAddress = 3;

  std::uint32_t kind = 1;
  std::string network;  ///< With kByAddress only.
  std::string place;

  static void fields(auto& self, auto& wire) {
    wire(self.kind);
    if (self.kind == kByAddress) {
      wire.text(self.network, kMaxOpaque);
    }
    wire.text(self.place, kMaxOpaque);
  }
};

struct Copy : Operation<Opcode::copy> {
  struct Arguments {
    CopiedRange range;
    bool consecutive = true;
    bool synchronous = true;
    std::vector<Location> source_servers;

    static void fields(auto& self, auto& wire) {
      wire(self.range, self.consecutive, self.synchronous);
      wire.array(self.source_servers, 16);
    }
  };

  struct Results {
    Status status = Status::ok;
    std::optional<StateId> still_running;
    std::uint64_t count = 0;
    Stability stability = Stability::unstable;
    Verifier verifier = 0;
    bool consecutive = true;
    bool synchronous = true;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire(self.still_running, self.count, self.stability, self.verifier);
      }
      if (self.status == Status::ok || self.status == Status::offload_no_reqs) {
        wire(self.consecutive, self.synchronous);
      }
    }
  };
};

}  // namespace rpcrdma::nfs::v4
