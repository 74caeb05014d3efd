#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "nfs/v4/attributes.hpp"
#include "nfs/v4/compound.hpp"

/// The operations on a file's attributes and rights (RFC 8881 §18), and on its extended attributes
/// (RFC 8276 §8.4).
namespace rpcrdma::nfs::v4 {

using v3::kAccessDelete;
using v3::kAccessExecute;
using v3::kAccessExtend;
using v3::kAccessLookup;
using v3::kAccessModify;
using v3::kAccessRead;
inline constexpr std::uint32_t kAccessReadXattrs = 0x40;
inline constexpr std::uint32_t kAccessWriteXattrs = 0x80;
inline constexpr std::uint32_t kAccessListXattrs = 0x100;

struct Access : Operation<Opcode::access> {
  struct Arguments {
    std::uint32_t access = 0;

    static void fields(auto& self, auto& wire) { wire(self.access); }
  };

  struct Results {
    Status status = Status::ok;
    std::uint32_t judged = 0;  ///< The rights that the server could answer for.
    std::uint32_t access = 0;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire(self.judged, self.access);
      }
    }
  };
};

struct Getattr : Operation<Opcode::getattr> {
  using Arguments = Bitmap;

  struct Results {
    Status status = Status::ok;
    Attributes attributes;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire(self.attributes);
      }
    }
  };
};

struct Setattr : Operation<Opcode::setattr> {
  struct Arguments {
    StateId state;  ///< Matters only to a change of size.
    Attributes attributes;

    static void fields(auto& self, auto& wire) { wire(self.state, self.attributes); }
  };

  /// The only results that have more than a status after any failure.
  struct Results {
    Status status = Status::ok;
    Bitmap set;

    static void fields(auto& self, auto& wire) { wire(self.status, self.set); }
  };
};

struct Verify : Operation<Opcode::verify> {
  using Arguments = Attributes;
};

struct Nverify : Operation<Opcode::nverify> {
  using Arguments = Attributes;
};

/// Above Linux's 64 KiB, so that the server can answer `xattr2big`.
inline constexpr std::size_t kMaxXattrValue = std::size_t{1} << 20;

/// Names travel without their `user.` prefix.
struct Getxattr : Operation<Opcode::getxattr> {
  using Arguments = NameArguments;

  struct Results {
    Status status = Status::ok;
    std::string value;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire.text(self.value, kMaxXattrValue);
      }
    }
  };
};

enum class XattrMode : std::uint32_t { either, create, replace };
constexpr bool known(XattrMode mode) { return mode <= XattrMode::replace; }

struct Setxattr : Operation<Opcode::setxattr> {
  struct Arguments {
    XattrMode mode = XattrMode::either;
    std::string name;
    std::string value;

    static void fields(auto& self, auto& wire) {
      wire(self.mode);
      wire.text(self.name, kMaxName);
      wire.text(self.value, kMaxXattrValue);
    }
  };
  using Results = ChangeResults;
};

struct Listxattrs : Operation<Opcode::listxattrs> {
  struct Arguments {
    std::uint64_t cookie = 0;
    std::uint32_t max_size = 0;  ///< Of the results after their status.

    static void fields(auto& self, auto& wire) { wire(self.cookie, self.max_size); }
  };

  struct Results {
    Status status = Status::ok;
    std::uint64_t cookie = 0;
    std::vector<Text<kMaxName>> names;
    bool eof = false;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire(self.cookie);
        wire.array(self.names, kMaxEntries);
        wire(self.eof);
      }
    }
  };
};

struct Removexattr : Operation<Opcode::removexattr> {
  using Arguments = NameArguments;
  using Results = ChangeResults;
};

}  // namespace rpcrdma::nfs::v4
