// READDIR (RFC 8881 §18.23). As in version 3, cookies are the file system's own, and the cookie
// verifier is always 0.

#include <algorithm>

#include "nfs/v4/names.hpp"
#include "server/exports/pseudo_fs.hpp"
#include "server/service/dispatch.hpp"
#include "server/v4/ops/attributes.hpp"
#include "server/v4/ops/registration.hpp"

namespace rpcrdma::server::v4 {
namespace {

/// The protocol reserves the cookies 1 and 2, so those are sent with the top bit set, which no file
/// system's cookie has.
constexpr std::uint64_t kLastReservedCookie = 2;
constexpr std::uint64_t kMovedCookie = std::uint64_t{1} << 63;

/// The attributes that a directory entry gives without a statx.
constexpr wire::Bitmap kKnownFromDirectory{wire::Attribute::rdattr_error, wire::Attribute::fileid,
                                           wire::Attribute::mounted_on_fileid};

Result<wire::Fattr, Status> describe_entry(const Compound& call, const storage::ListedName& entry,
                                           const wire::Bitmap& wanted) {
  auto described = entry.file ? describe(call, entry.file->handle, entry.file->attributes, wanted)
                              : to_status(entry.failure);
  if (described) {
    // The root of another file system hides a directory of this one.
    described->mounted_on_fileid =
        wanted.has(wire::Attribute::mounted_on_fileid) ? std::optional(entry.ino) : std::nullopt;
    return described;
  }
  if (described.error() != Status::ok && !wanted.has(wire::Attribute::rdattr_error)) {
    return described;
  }
  wire::Fattr few{
      .rdattr_error = described.error(), .fileid = entry.ino, .mounted_on_fileid = entry.ino};
  few.keep_only(wanted);
  return few;
}

wire::Readdir::Results op_readdir(Compound& call, const wire::Readdir::Arguments& arguments) {
  const wire::Bitmap& wanted = arguments.attr_request;
  if (!(wanted & kWriteOnlyAttributes).empty()) {
    return {.status = Status::inval};
  }
  if (arguments.cookie > 0 && arguments.cookie <= kLastReservedCookie) {
    return {.status = Status::bad_cookie};
  }
  const std::size_t room =
      std::min({std::size_t{arguments.maxcount} + 4, std::size_t{kMaxTransfer}, call.reply_space});
  const std::size_t entry_size = 16 + largest_description(call, wanted | kKnownFromDirectory);
  std::size_t size = nfs::encoded_size(wire::Readdir::Results{});
  const bool holds_empty_listing = size <= room;
  const auto take = [&](std::string_view name) {
    size += entry_size + xdr_padded(name.size());
    return size <= room;
  };
  const auto detail = wanted.without(kKnownFromDirectory).empty() ? storage::ListDetail::names
                                                                  : storage::ListDetail::files;
  auto listing = storage::PseudoFs(call.store, call.caller)
                     .list(call.current_fh.bytes(), arguments.cookie & ~kMovedCookie, detail, take);
  if (!listing) {
    return {.status = to_status(listing.error())};
  }
  if (!holds_empty_listing || (listing->names.empty() && !listing->at_end)) {
    return {.status = Status::toosmall};
  }
  call.current_fh.attributes = listing->directory;
  wire::Readdir::Results results{.eof = listing->at_end};
  results.entries.reserve(listing->names.size());
  for (storage::ListedName& entry : listing->names) {
    // Skip a file that was removed meanwhile. The last entry stays, since the listing resumes from
    // its cookie.
    if (entry.failure.number == ENOENT && &entry != &listing->names.back()) {
      continue;
    }
    auto attributes = describe_entry(call, entry, wanted);
    if (!attributes) {
      return {.status = attributes.error() == Status::noent ? Status::delay : attributes.error()};
    }
    results.entries.push_back(
        {entry.cookie <= kLastReservedCookie ? entry.cookie | kMovedCookie : entry.cookie,
         std::move(entry.name), std::move(*attributes)});
  }
  return results;
}

}  // namespace

void add_listing_operations(Operations& operations) {
  operations.add<wire::Readdir>(Needs::current, Effect::read_only, op_readdir);
}

}  // namespace rpcrdma::server::v4
