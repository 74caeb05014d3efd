#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "nfs/v4/attributes.hpp"
#include "nfs/v4/compound.hpp"

/// The operations on handles and names (RFC 8881 §18). Each works on the current filehandle. LINK
/// and RENAME take the saved filehandle as their source.
namespace rpcrdma::nfs::v4 {

/// PUTFH (RFC 8881 §18.19).
struct Putfh : Operation<Opcode::putfh> {
  using Arguments = FileHandle;
};

/// PUTROOTFH (RFC 8881 §18.21).
struct Putrootfh : Operation<Opcode::putrootfh> {};
/// PUTPUBFH (RFC 8881 §18.20).
struct Putpubfh : Operation<Opcode::putpubfh> {};
/// SAVEFH (RFC 8881 §18.28).
struct Savefh : Operation<Opcode::savefh> {};
/// RESTOREFH (RFC 8881 §18.27).
struct Restorefh : Operation<Opcode::restorefh> {};
/// LOOKUPP (RFC 8881 §18.14).
struct Lookupp : Operation<Opcode::lookupp> {};

/// GETFH (RFC 8881 §18.8).
struct Getfh : Operation<Opcode::getfh> {
  struct Results {
    Status status = Status::ok;
    FileHandle file;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire(self.file);
      }
    }
  };
};

/// LOOKUP (RFC 8881 §18.13).
struct Lookup : Operation<Opcode::lookup> {
  using Arguments = NameArguments;
};

/// `secinfo4`.
struct SecinfoEntry {
  Flavor flavor = Flavor::sys;

  // With `gss` only.
  std::string oid;
  std::uint32_t qop = 0;
  std::uint32_t service = 0;

  static void fields(auto& self, auto& wire) {
    wire(self.flavor);
    if (self.flavor == Flavor::gss) {
      wire.text(self.oid, kMaxOpaque);
      wire(self.qop, self.service);
    }
  }
};

/// SECINFO (RFC 8881 §18.29).
struct Secinfo : Operation<Opcode::secinfo> {
  using Arguments = NameArguments;

  struct Results {
    Status status = Status::ok;
    std::vector<SecinfoEntry> flavors;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire.array(self.flavors, 32);
      }
    }
  };
};

/// SECINFO_NO_NAME (RFC 8881 §18.45).
struct SecinfoNoName : Operation<Opcode::secinfo_no_name> {
  struct Arguments {
    bool of_parent = false;

    static void fields(auto& self, auto& wire) { wire(self.of_parent); }
  };
  using Results = Secinfo::Results;
};

/// CREATE (RFC 8881 §18.4). Makes any type of file but a regular one, which OPEN makes. The new
/// file becomes the current filehandle.
struct Create : Operation<Opcode::create> {
  struct Arguments {
    FileType type = FileType::directory;
    Buffer linkdata;
    SpecData devdata;
    std::string name;
    Fattr attributes;

    static void fields(auto& self, auto& wire) {
      wire(self.type);
      if (self.type == FileType::symlink) {
        wire.bulk(self.linkdata, kMaxData);
      } else if (self.type == FileType::block || self.type == FileType::character) {
        wire(self.devdata);
      }
      wire.text(self.name, kMaxName);
      wire(self.attributes);
    }
  };

  struct Results {
    Status status = Status::ok;
    ChangeInfo cinfo;
    Bitmap attrset;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire(self.cinfo, self.attrset);
      }
    }
  };
};

/// LINK (RFC 8881 §18.9).
struct Link : Operation<Opcode::link> {
  using Arguments = NameArguments;
  using Results = ChangeResults;
};

/// REMOVE (RFC 8881 §18.25). Removes a file or a directory, whichever has the name.
struct Remove : Operation<Opcode::remove> {
  using Arguments = NameArguments;
  using Results = ChangeResults;
};

/// RENAME (RFC 8881 §18.26).
struct Rename : Operation<Opcode::rename> {
  struct Arguments {
    std::string oldname;
    std::string newname;

    static void fields(auto& self, auto& wire) {
      wire.text(self.oldname, kMaxName);
      wire.text(self.newname, kMaxName);
    }
  };

  struct Results {
    Status status = Status::ok;
    ChangeInfo source_cinfo;
    ChangeInfo target_cinfo;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire(self.source_cinfo, self.target_cinfo);
      }
    }
  };
};

/// `entry4`. READDIR returns no `.` or `..`, and never uses the cookies 1 and 2.
struct Entry {
  std::uint64_t cookie = 0;
  std::string name;
  Fattr attributes;

  static void fields(auto& self, auto& wire) {
    wire(self.cookie);
    wire.text(self.name, kMaxName);
    wire(self.attributes);
  }
};

/// READDIR (RFC 8881 §18.23).
struct Readdir : Operation<Opcode::readdir> {
  struct Arguments {
    std::uint64_t cookie = 0;
    Verifier cookieverf = 0;
    std::uint32_t dircount = 0;  ///< A hint.
    std::uint32_t maxcount = 0;  ///< Of the results after their status.
    Bitmap attr_request;

    static void fields(auto& self, auto& wire) {
      wire(self.cookie, self.cookieverf, self.dircount, self.maxcount, self.attr_request);
    }
  };

  struct Results {
    Status status = Status::ok;
    Verifier cookieverf = 0;
    std::vector<Entry> entries;
    bool eof = false;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire(self.cookieverf);
        wire.list(self.entries, kMaxEntries);
        wire(self.eof);
      }
    }
  };
};

}  // namespace rpcrdma::nfs::v4
