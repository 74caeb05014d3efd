#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "nfs/v4/compound.hpp"

/// The operations on a file's contents (RFC 8881 §18, RFC 7862 §15). The bulk items here, and the
/// link text of CREATE, are the DDP-eligible ones of RFC 8267 §6.1.
namespace rpcrdma::nfs::v4 {

/// READ (RFC 8881 §18.22).
struct Read : Operation<Opcode::read> {
  struct Arguments {
    Stateid stateid;
    std::uint64_t offset = 0;
    std::uint32_t count = 0;

    static void fields(auto& self, auto& wire) { wire(self.stateid, self.offset, self.count); }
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

/// READLINK (RFC 8881 §18.24).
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

/// WRITE (RFC 8881 §18.32).
struct Write : Operation<Opcode::write> {
  struct Arguments {
    Stateid stateid;
    std::uint64_t offset = 0;
    StableHow stable = StableHow::unstable;
    Buffer data;

    static void fields(auto& self, auto& wire) {
      wire(self.stateid, self.offset, self.stable);
      wire.bulk(self.data, kMaxData);
    }
  };

  struct Results {
    Status status = Status::ok;
    std::uint32_t count = 0;
    StableHow committed = StableHow::unstable;
    Verifier writeverf = 0;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire(self.count, self.committed, self.writeverf);
      }
    }
  };
};

/// COMMIT (RFC 8881 §18.3).
struct Commit : Operation<Opcode::commit> {
  struct Arguments {
    std::uint64_t offset = 0;
    std::uint32_t count = 0;  ///< 0 means the rest of the file.

    static void fields(auto& self, auto& wire) { wire(self.offset, self.count); }
  };

  struct Results {
    Status status = Status::ok;
    Verifier writeverf = 0;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire(self.writeverf);
      }
    }
  };
};

/// `data_content4`. A peer may send a value that is not listed, which is answered with
/// NFS4ERR_UNION_NOTSUPP.
enum class DataContent : std::uint32_t { data, hole };

/// SEEK (RFC 7862 §15.11).
struct Seek : Operation<Opcode::seek> {
  struct Arguments {
    Stateid stateid;
    std::uint64_t offset = 0;
    DataContent what = DataContent::data;

    static void fields(auto& self, auto& wire) { wire(self.stateid, self.offset, self.what); }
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
  Stateid stateid;
  std::uint64_t offset = 0;
  std::uint64_t length = 0;

  static void fields(auto& self, auto& wire) { wire(self.stateid, self.offset, self.length); }
};

/// ALLOCATE (RFC 7862 §15.1).
struct Allocate : Operation<Opcode::allocate> {
  using Arguments = ExtentArguments;
};

/// DEALLOCATE (RFC 7862 §15.4).
struct Deallocate : Operation<Opcode::deallocate> {
  using Arguments = ExtentArguments;
};

/// What COPY and CLONE share. The source is the saved filehandle, and the destination is the
/// current one.
struct CopiedRange {
  Stateid src_stateid;
  Stateid dst_stateid;
  std::uint64_t src_offset = 0;
  std::uint64_t dst_offset = 0;
  std::uint64_t count = 0;  ///< 0 means the rest of the source.

  static void fields(auto& self, auto& wire) {
    wire(self.src_stateid, self.dst_stateid, self.src_offset, self.dst_offset, self.count);
  }
};

/// CLONE (RFC 7862 §15.13).
struct Clone : Operation<Opcode::clone> {
  using Arguments = CopiedRange;
};

/// `netloc4`: another server to copy from.
struct Netloc {
  static constexpr std::uint32_t kNetaddr = 3;

  std::uint32_t type = 1;
  std::string netid;  ///< With kNetaddr only.
  std::string location;

  static void fields(auto& self, auto& wire) {
    wire(self.type);
    if (self.type == kNetaddr) {
      wire.text(self.netid, kMaxOpaque);
    }
    wire.text(self.location, kMaxOpaque);
  }
};

/// COPY (RFC 7862 §15.2).
struct Copy : Operation<Opcode::copy> {
  struct Arguments {
    CopiedRange range;
    bool consecutive = true;
    bool synchronous = true;
    std::vector<Netloc> source_servers;

    static void fields(auto& self, auto& wire) {
      wire(self.range, self.consecutive, self.synchronous);
      wire.array(self.source_servers, 16);
    }
  };

  struct Results {
    Status status = Status::ok;
    std::optional<Stateid> callback_id;
    std::uint64_t count = 0;
    StableHow committed = StableHow::unstable;
    Verifier writeverf = 0;
    bool consecutive = true;
    bool synchronous = true;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire(self.callback_id, self.count, self.committed, self.writeverf);
      }
      if (self.status == Status::ok || self.status == Status::offload_no_reqs) {
        wire(self.consecutive, self.synchronous);
      }
    }
  };
};

}  // namespace rpcrdma::nfs::v4
