// LOOKUP, READDIR and READDIRPLUS (RFC 1813 §3.3).
//
// Cookies are the file system's own, and hold across changes and restarts. So the cookie verifier
// is not needed: it is always 0, and never checked.

#include <algorithm>

#include "server/service/dispatch.hpp"
#include "server/v3/conversions.hpp"

namespace rpcrdma::server {
namespace {

v3::LookupResults proc_lookup(const ProcedureContext& call, const v3::DirOpArgs& where) {
  const auto found = call.store.lookup(call.caller, where.dir.bytes(), where.name);
  if (!found) {
    return failed<v3::LookupResults>(found.error());
  }
  if (!found->file) {
    return {.status = nfs::Status::noent, .dir_attributes = to_wire(found->directory)};
  }
  return {.file = to_wire(found->file->handle),
          .attributes = to_wire(found->file->attributes),
          .dir_attributes = to_wire(found->directory)};
}

/// Counts entries against the sizes that the client has room for.
class Room {
 public:
  Room(std::uint32_t max_size, std::uint32_t max_names_size, storage::ListDetail detail)
      : max_size_(std::min(max_size, kMaxTransfer)),
        max_names_size_(max_names_size == 0 ? max_size : max_names_size),
        extra_(detail == storage::ListDetail::names ? 0 : kLargestDetail) {}

  bool holds_empty_listing() const noexcept { return v3::kEmptyDirListSize <= max_size_; }

  bool take(std::string_view name) {
    const bool first = names_size_ == 0;
    const std::size_t plain = v3::encoded_size(v3::Entry{}) + xdr_padded(name.size());
    names_size_ += plain;
    size_ += plain + extra_;
    return size_ <= max_size_ && (first || names_size_ <= max_names_size_);
  }

 private:
  static constexpr std::size_t kLargestDetail = v3::kPostOpAttrSize + 4 + v3::kHandleSize;

  std::size_t max_size_;
  std::size_t max_names_size_;
  std::size_t extra_;
  std::size_t size_ = v3::kEmptyDirListSize;
  std::size_t names_size_ = 0;
};

void append(std::vector<v3::Entry>& entries, storage::ListedName& name) {
  entries.push_back({name.ino, std::move(name.name), name.cookie});
}

void append(std::vector<v3::EntryPlus>& entries, storage::ListedName& name) {
  entries.push_back({.entry = {name.ino, std::move(name.name), name.cookie}});
  if (name.file) {
    entries.back().attributes = to_wire(name.file->attributes);
    entries.back().file = to_wire(name.file->handle);
  }
}

template <typename Results>
Results list(const ProcedureContext& call, const auto& arguments, std::uint32_t max_names_size,
             storage::ListDetail detail) {
  Room room(arguments.maxcount, max_names_size, detail);
  auto listing = call.store.list(call.caller, arguments.dir.bytes(), arguments.cookie, detail,
                                 [&](std::string_view name) { return room.take(name); });
  if (!listing) {
    return failed<Results>(listing.error());
  }
  Results results{.dir_attributes = to_wire(listing->directory), .eof = listing->at_end};
  if (!room.holds_empty_listing() || (listing->names.empty() && !listing->at_end)) {
    results.status = nfs::Status::toosmall;
  }
  results.entries.reserve(listing->names.size());
  for (storage::ListedName& name : listing->names) {
    append(results.entries, name);
  }
  return results;
}

v3::ReaddirResults proc_readdir(const ProcedureContext& call,
                                const v3::ReaddirArguments& arguments) {
  return list<v3::ReaddirResults>(call, arguments, 0, storage::ListDetail::names);
}

v3::ReaddirplusResults proc_readdirplus(const ProcedureContext& call,
                                        const v3::ReaddirplusArguments& arguments) {
  return list<v3::ReaddirplusResults>(call, arguments, arguments.dircount,
                                      storage::ListDetail::files_if_offered);
}

}  // namespace

void add_v3_listing(Program& program, Backend& backend) {
  add<v3::Lookup>(program, backend, Idempotency::idempotent, proc_lookup);
  add<v3::Readdir>(program, backend, Idempotency::idempotent, proc_readdir);
  add<v3::Readdirplus>(program, backend, Idempotency::idempotent, proc_readdirplus);
}

}  // namespace rpcrdma::server
