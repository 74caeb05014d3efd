#include "client/v3/directory_ops.hpp"

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <span>
#include <utility>

#include "client/rpc/call_failures.hpp"

namespace rpcrdma::client::v3 {
namespace {

/// Several hundred entries: few calls for a large directory, and little memory for each open one.
constexpr std::size_t kSmallestPage = 4096;

constexpr std::size_t kLargestPage = 65536;

bool needs_verifier(const NewFile& file) { return file.exclusive && !file.accessed; }

PartialLookup after_make(wire::CreateResults& results) {
  return {results.file ? from_wire(*results.file) : FileHandle(), from_wire(results.attributes),
          from_wire(results.dir_wcc)};
}

template <typename Results>
DirectoryPage to_page(Results& results) {
  return from_wire(std::move(results));
}

}  // namespace

AsyncResult<LookupResult> V3DirectoryOps::lookup(const Caller& caller, const FileHandle& directory,
                                                 std::string_view name) {
  const auto results = co_await send_lookup(caller, directory, name);
  if (!results) {
    co_return results.error();
  }
  co_return co_await complete_lookup(caller, *results);
}

AsyncResult<DirectoryPage> V3DirectoryOps::list(const Caller& caller, const FileHandle& directory,
                                                std::uint64_t cookie, std::uint64_t cookie_verifier,
                                                ListDetail detail) {
  std::size_t size = page_size();
  auto page = co_await send_list(caller, directory, cookie, cookie_verifier, detail);
  while (!page && should_retry_smaller(calls_.rpc_client(), read_size_, size, page.error())) {
    size = read_size_.get();
    page = co_await send_list(caller, directory, cookie, cookie_verifier, detail);
  }
  co_return page;
}

AsyncResult<LookupResult> V3DirectoryOps::make(const Caller& caller, const FileHandle& directory,
                                               std::string_view name, const NewFile& file) {
  auto made = co_await send_make(caller, directory, name, file);
  if (made && made->handle.empty()) {
    made = co_await send_lookup(caller, directory, name);
  }
  if (!made) {
    co_return made.error();
  }
  if (needs_verifier(file)) {
    // The create verifier took the place of the attributes, and is stored in the times (RFC 1813
    // §3.3.8).
    constexpr timespec kNow{0, UTIME_NOW};
    const AttributeChanges changes{
        .permissions = file.mode & ALLPERMS, .accessed = kNow, .modified = kNow};
    const auto attributes =
        co_await metadata_ops_.set_attributes(caller, made->handle, changes, nullptr);
    if (!attributes) {
      co_return attributes.error();
    }
    made->attributes = *attributes;
  }
  co_return co_await complete_lookup(caller, *made);
}

AsyncResult<BothChanged> V3DirectoryOps::link(const Caller& caller, const FileHandle& file,
                                              const FileHandle& directory, std::string_view name) {
  return calls_.call<wire::Link, BothChanged>(
      caller, {to_wire(file), to_wire(directory, name)}, [](auto& results) {
        return BothChanged{from_wire(results.attributes), from_wire(results.linkdir_wcc)};
      });
}

AsyncResult<MaybeAttributes> V3DirectoryOps::remove(const Caller& caller,
                                                    const FileHandle& directory,
                                                    std::string_view name, bool is_directory) {
  if (is_directory) {
    return calls_.call<wire::Rmdir, MaybeAttributes>(caller, to_wire(directory, name), take_wcc);
  }
  return calls_.call<wire::Remove, MaybeAttributes>(caller, to_wire(directory, name), take_wcc);
}

AsyncResult<BothChanged> V3DirectoryOps::rename(const Caller& caller,
                                                const FileHandle& from_directory,
                                                std::string_view from_name,
                                                const FileHandle& to_directory,
                                                std::string_view to_name) {
  return calls_.call<wire::Rename, BothChanged>(
      caller, {to_wire(from_directory, from_name), to_wire(to_directory, to_name)},
      [](auto& results) {
        return BothChanged{from_wire(results.fromdir_wcc), from_wire(results.todir_wcc)};
      });
}

AsyncResult<LookupResult> V3DirectoryOps::complete_lookup(const Caller& caller,
                                                          const PartialLookup& partial) {
  FileResult<Attributes> attributes = partial.attributes.value_or(Attributes());
  if (!partial.attributes) {
    attributes = co_await metadata_ops_.get_attributes(caller, partial.handle);
  }
  if (!attributes) {
    co_return attributes.error();
  }
  LookupResult found{partial.handle, *attributes, partial.directory};
  co_return found;
}

AsyncResult<PartialLookup> V3DirectoryOps::send_lookup(const Caller& caller,
                                                       const FileHandle& directory,
                                                       std::string_view name) {
  return calls_.call<wire::Lookup, PartialLookup>(
      caller, to_wire(directory, name), [](auto& results) {
        return PartialLookup{from_wire(results.file), from_wire(results.attributes),
                             from_wire(results.dir_attributes)};
      });
}

std::uint32_t V3DirectoryOps::page_size() const {
  const std::size_t usual = std::clamp(full_read_size_, kSmallestPage, kLargestPage);
  return static_cast<std::uint32_t>(read_size_.is_lowered() ? read_size_.get() : usual);
}

AsyncResult<DirectoryPage> V3DirectoryOps::send_list(const Caller& caller,
                                                     const FileHandle& directory,
                                                     std::uint64_t cookie,
                                                     std::uint64_t cookie_verifier,
                                                     ListDetail detail) {
  if (has_readdirplus_ && detail == ListDetail::attributes) {
    auto page = co_await send_readdirplus(caller, directory, cookie, cookie_verifier);
    if (page || page.error().number != EOPNOTSUPP) {
      co_return page;
    }
    has_readdirplus_ = false;
  }
  co_return co_await send_readdir(caller, directory, cookie, cookie_verifier);
}

AsyncResult<DirectoryPage> V3DirectoryOps::send_readdirplus(const Caller& caller,
                                                            const FileHandle& directory,
                                                            std::uint64_t cookie,
                                                            std::uint64_t cookie_verifier) {
  return calls_.call<wire::Readdirplus, DirectoryPage>(
      caller, {to_wire(directory), cookie, cookie_verifier, page_size(), page_size()},
      to_page<wire::ReaddirplusResults>);
}

AsyncResult<DirectoryPage> V3DirectoryOps::send_readdir(const Caller& caller,
                                                        const FileHandle& directory,
                                                        std::uint64_t cookie,
                                                        std::uint64_t cookie_verifier) {
  return calls_.call<wire::Readdir, DirectoryPage>(
      caller, {to_wire(directory), cookie, cookie_verifier, page_size()},
      to_page<wire::ReaddirResults>);
}

AsyncResult<PartialLookup> V3DirectoryOps::send_make(const Caller& caller,
                                                     const FileHandle& directory,
                                                     std::string_view name, const NewFile& file) {
  const wire::DirOpArgs place = to_wire(directory, name);
  const wire::Sattr attributes =
      to_wire(AttributeChanges{.permissions = file.mode & ALLPERMS, .accessed = file.accessed});
  switch (file.mode & S_IFMT) {
    case S_IFREG: {
      const auto mode =
          needs_verifier(file) ? wire::CreateMode::exclusive : wire::CreateMode::guarded;
      return calls_.call<wire::Create, PartialLookup>(
          caller, {place, mode, attributes, create_verifiers_()}, after_make);
    }
    case S_IFDIR:
      return calls_.call<wire::Mkdir, PartialLookup>(caller, {place, attributes}, after_make);
    case S_IFLNK:
      return calls_.call<wire::Symlink, PartialLookup>(
          caller, {place, attributes, Buffer::copy_of(std::as_bytes(std::span(file.link_target)))},
          after_make);
    default:
      return calls_.call<wire::Mknod, PartialLookup>(
          caller,
          {place, type_to_wire(file.mode), attributes, {major(file.device), minor(file.device)}},
          after_make);
  }
}

}  // namespace rpcrdma::client::v3
