#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "nfs/v4/attributes.hpp"
#include "nfs/v4/compound.hpp"

/// The operations on handles and names (RFC 8881 §18). Each works on the current file, and one that
/// needs two takes the saved file as its source.
namespace rpcrdma::nfs::v4 {

struct Putfh : Operation<Opcode::putfh> {
  using Arguments = FileHandle;
};

struct Putrootfh : Operation<Opcode::putrootfh> {};
struct Putpubfh : Operation<Opcode::putpubfh> {};
struct Savefh : Operation<Opcode::savefh> {};
struct Restorefh : Operation<Opcode::restorefh> {};
struct Lookupp : Operation<Opcode::lookupp> {};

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

struct Lookup : Operation<Opcode::lookup> {
  using Arguments = NameArguments;
};

struct SecurityChoice {
  Flavor flavor = Flavor::sys;

  // With `gss` only.
  std::string mechanism;
  std::uint32_t protection = 0;
  std::uint32_t service = 0;

  static void fields(auto& self, auto& wire) {
    wire(self.flavor);
    if (self.flavor == Flavor::gss) {
      wire.text(self.mechanism, kMaxOpaque);
      wire(self.protection, self.service);
    }
  }
};

struct Secinfo : Operation<Opcode::secinfo> {
  using Arguments = NameArguments;

  struct Results {
    Status status = Status::ok;
    std::vector<SecurityChoice> choices;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire.array(self.choices, 32);
      }
    }
  };
};

struct SecinfoNoName : Operation<Opcode::secinfo_no_name> {
  struct Arguments {
    bool of_parent = false;

    static void fields(auto& self, auto& wire) { wire(self.of_parent); }
  };
  using Results = Secinfo::Results;
};

/// Makes anything but a regular file, which takes OPEN. The new file becomes the current one.
struct Create : Operation<Opcode::create> {
  struct Arguments {
    FileType type = FileType::directory;
    Buffer link_text;
    Device device;
    std::string name;
    Attributes attributes;

    static void fields(auto& self, auto& wire) {
      wire(self.type);
      if (self.type == FileType::symlink) {
        wire.bulk(self.link_text, kMaxData);
      } else if (self.type == FileType::block || self.type == FileType::character) {
        wire(self.device);
      }
      wire.text(self.name, kMaxName);
      wire(self.attributes);
    }
  };

  struct Results {
    Status status = Status::ok;
    ChangeInfo change;
    Bitmap set;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire(self.change, self.set);
      }
    }
  };
};

struct Link : Operation<Opcode::link> {
  using Arguments = NameArguments;
  using Results = ChangeResults;
};

/// Removes a file or a directory, whichever has the name.
struct Remove : Operation<Opcode::remove> {
  using Arguments = NameArguments;
  using Results = ChangeResults;
};

struct Rename : Operation<Opcode::rename> {
  struct Arguments {
    std::string from;
    std::string to;

    static void fields(auto& self, auto& wire) {
      wire.text(self.from, kMaxName);
      wire.text(self.to, kMaxName);
    }
  };

  struct Results {
    Status status = Status::ok;
    ChangeInfo from;
    ChangeInfo to;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire(self.from, self.to);
      }
    }
  };
};

/// A listing has no `.` or `..`, and never uses the cookies 1 and 2.
struct Entry {
  std::uint64_t cookie = 0;
  std::string name;
  Attributes attributes;

  static void fields(auto& self, auto& wire) {
    wire(self.cookie);
    wire.text(self.name, kMaxName);
    wire(self.attributes);
  }
};

struct Readdir : Operation<Opcode::readdir> {
  struct Arguments {
    std::uint64_t cookie = 0;
    Verifier verifier = 0;
    std::uint32_t names_size = 0;  ///< A hint.
    std::uint32_t max_size = 0;    ///< Of the results after their status.
    Bitmap wanted;

    static void fields(auto& self, auto& wire) {
      wire(self.cookie, self.verifier, self.names_size, self.max_size, self.wanted);
    }
  };

  struct Results {
    Status status = Status::ok;
    Verifier verifier = 0;
    std::vector<Entry> entries;
    bool eof = false;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire(self.verifier);
        wire.list(self.entries, kMaxEntries);
        wire(self.eof);
      }
    }
  };
};

}  // namespace rpcrdma::nfs::v4
