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

/// ACCESS (RFC 8881 §18.1).
struct Access : Operation<Opcode::access> {
  struct Arguments {
    std::uint32_t access = 0;

    static void fields(auto& self, auto& wire) { wire(self.access); }
  };

  struct Results {
    Status status = Status::ok;
    std::uint32_t supported = 0;  ///< The rights that the server could answer for.
    std::uint32_t access = 0;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire(self.supported, self.access);
      }
    }
  };
};

/// GETATTR (RFC 8881 §18.7).
struct Getattr : Operation<Opcode::getattr> {
  using Arguments = Bitmap;

  struct Results {
    Status status = Status::ok;
    Fattr attributes;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire(self.attributes);
      }
    }
  };
};

/// SETATTR (RFC 8881 §18.30).
struct Setattr : Operation<Opcode::setattr> {
  struct Arguments {
    Stateid stateid;  ///< Matters only to a change of size.
    Fattr attributes;

    static void fields(auto& self, auto& wire) { wire(self.stateid, self.attributes); }
  };

  /// The only results that have more than a status after any failure.
  struct Results {
    Status status = Status::ok;
    Bitmap attrsset;

    static void fields(auto& self, auto& wire) { wire(self.status, self.attrsset); }
  };
};

/// VERIFY (RFC 8881 §18.31).
struct Verify : Operation<Opcode::verify> {
  using Arguments = Fattr;
};

/// NVERIFY (RFC 8881 §18.15).
struct Nverify : Operation<Opcode::nverify> {
  using Arguments = Fattr;
};

/// Above Linux's 64 KiB, so that the server can answer `xattr2big`.
inline constexpr std::size_t kMaxXattrValue = std::size_t{1} << 20;

/// GETXATTR (RFC 8276 §8.4.1). Names travel without their `user.` prefix.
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

/// `setxattr_option4`.
enum class SetxattrOption : std::uint32_t { either, create, replace };
constexpr bool known(SetxattrOption mode) { return mode <= SetxattrOption::replace; }

/// SETXATTR (RFC 8276 §8.4.2).
struct Setxattr : Operation<Opcode::setxattr> {
  struct Arguments {
    SetxattrOption option = SetxattrOption::either;
    std::string key;
    std::string value;

    static void fields(auto& self, auto& wire) {
      wire(self.option);
      wire.text(self.key, kMaxName);
      wire.text(self.value, kMaxXattrValue);
    }
  };
  using Results = ChangeResults;
};

/// LISTXATTRS (RFC 8276 §8.4.3).
struct Listxattrs : Operation<Opcode::listxattrs> {
  struct Arguments {
    std::uint64_t cookie = 0;
    std::uint32_t maxcount = 0;  ///< Of the results after their status.

    static void fields(auto& self, auto& wire) { wire(self.cookie, self.maxcount); }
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

/// REMOVEXATTR (RFC 8276 §8.4.4).
struct Removexattr : Operation<Opcode::removexattr> {
  using Arguments = NameArguments;
  using Results = ChangeResults;
};

}  // namespace rpcrdma::nfs::v4
