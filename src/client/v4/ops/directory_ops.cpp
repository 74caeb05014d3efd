#include "client/v4/ops/directory_ops.hpp"

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "client/v3/conversions.hpp"
#include "client/v4/conversions.hpp"
#include "client/v4/ops/open_ops.hpp"
#include "nfs/v4/contents.hpp"

namespace rpcrdma::client::v4 {
namespace {

/// The server lists neither `.` nor `..`, and leaves these cookies for them (RFC 8881 §18.23.3).
constexpr std::uint64_t kAfterDot = 1;

constexpr std::uint64_t kAfterDotDot = 2;

wire::Bitmap attributes_to_list(ListDetail detail) {
  using enum wire::Attribute;
  const wire::Bitmap least{rdattr_error, fileid};
  return detail == ListDetail::names ? least : least | kStatAttributes | wire::Bitmap{filehandle};
}

DirectoryEntry dots(const char* name, std::uint64_t cookie, const MaybeAttributes& attributes) {
  return {name, attributes ? attributes->file_id : cookie, cookie, {}, attributes};
}

}  // namespace

AsyncResult<LookupResult> V4DirectoryOps::lookup(const Caller& caller, const FileHandle& directory,
                                                 std::string_view name) {
  Compound compound(wire::Opcode::lookup);
  add_getattr(compound.putfh(directory));
  if (name == "..") {
    compound.add<wire::Lookupp>();
  } else if (name != ".") {
    compound.add<wire::Lookup>({std::string(name)});
  }
  add_getattr(add_getfh(compound));
  FileResult<CompoundResult> answer = co_await calls_.call(caller, compound);
  if (!answer) {
    co_return answer.error();
  }
  const MaybeAttributes parent = take_attributes(*answer);
  std::optional<FileHandle> handle = take_handle(*answer);
  const MaybeAttributes attributes = take_attributes(*answer);
  if (!handle || !attributes) {
    co_return FileError{EIO};
  }
  LookupResult found{std::move(*handle), *attributes, parent};
  co_return found;
}

AsyncResult<DirectoryPage> V4DirectoryOps::list(const Caller& caller, const FileHandle& directory,
                                                std::uint64_t cookie, std::uint64_t cookie_verifier,
                                                ListDetail detail) {
  std::size_t size = sizes_.page_size();
  auto page = co_await send_list(caller, directory, cookie, cookie_verifier, detail);
  while (!page && sizes_.should_retry_read(size, page.error())) {
    size = sizes_.read_size();
    page = co_await send_list(caller, directory, cookie, cookie_verifier, detail);
  }
  // A directory may be readable and not searchable.
  if (!page && page.error().number == EACCES && detail == ListDetail::attributes) {
    page = co_await send_list(caller, directory, cookie, cookie_verifier, ListDetail::names);
  }
  co_return page;
}

AsyncResult<LookupResult> V4DirectoryOps::make(const Caller& caller, const FileHandle& directory,
                                               std::string_view name, const NewFile& file) {
  if (S_ISREG(file.mode)) {
    co_return co_await create_file(caller, directory, name, file);
  }
  Compound compound(wire::Opcode::create, CacheThis::yes);
  compound.putfh(directory).add<wire::Savefh>().add<wire::Create>(
      {static_cast<wire::FileType>(v3::type_to_wire(file.mode)),
       Buffer::copy_of(std::as_bytes(std::span(file.link_target))),
       {major(file.device), minor(file.device)},
       std::string(name),
       to_wire(file)});
  add_getattr(add_getattr(add_getfh(compound.then_optional())).add<wire::Restorefh>());
  FileResult<CompoundResult> answer = co_await calls_.call(caller, compound);
  if (!answer) {
    co_return answer.error();
  }
  const auto results = answer->take<wire::Create>();
  if (!results) {
    co_return FileError{EIO};
  }
  co_return co_await take_made(caller, directory, name, std::move(*answer), results->cinfo);
}

AsyncResult<BothChanged> V4DirectoryOps::link(const Caller& caller, const FileHandle& file,
                                              const FileHandle& directory, std::string_view name) {
  Compound compound(wire::Opcode::link, CacheThis::yes);
  compound.putfh(file).add<wire::Savefh>().putfh(directory).add<wire::Link>({std::string(name)});
  add_getattr(add_getattr(compound.then_optional()).add<wire::Restorefh>());
  FileResult<CompoundResult> answer = co_await calls_.call(caller, compound);
  if (!answer) {
    co_return answer.error();
  }
  BothChanged changed;
  if (const auto results = answer->take<wire::Link>()) {
    changed.second = take_attributes(*answer, results->cinfo);
    changed.first = take_attributes(*answer);
  }
  co_return changed;
}

AsyncResult<MaybeAttributes> V4DirectoryOps::remove(const Caller& caller,
                                                    const FileHandle& directory,
                                                    std::string_view name, bool is_directory) {
  const wire::NameArguments named{std::string(name)};
  Compound compound(wire::Opcode::remove, CacheThis::yes);
  compound.putfh(directory);
  // REMOVE takes whatever has the name, and rmdir must not take a file that another has put there.
  if (is_directory) {
    compound.add<wire::Savefh>().add<wire::Lookup>(named);
    compound.add<wire::Verify>({.type = wire::FileType::directory}).add<wire::Restorefh>();
  }
  add_getattr(compound.add<wire::Remove>(named).then_optional());
  FileResult<CompoundResult> answer = co_await session_.call(caller, compound);
  if (!answer) {
    co_return answer.error();
  }
  if (!answer->ok()) {
    co_return answer->status() == Status::not_same ? FileError{ENOTDIR} : answer->failure();
  }
  if (is_directory) {
    (void)answer->take<wire::Verify>();
  }
  const auto results = answer->take<wire::Remove>();
  co_return results ? take_attributes(*answer, results->cinfo) : std::nullopt;
}

AsyncResult<BothChanged> V4DirectoryOps::rename(const Caller& caller,
                                                const FileHandle& from_directory,
                                                std::string_view from_name,
                                                const FileHandle& to_directory,
                                                std::string_view to_name) {
  Compound compound(wire::Opcode::rename, CacheThis::yes);
  compound.putfh(from_directory).add<wire::Savefh>().putfh(to_directory);
  compound.add<wire::Rename>({std::string(from_name), std::string(to_name)});
  add_getattr(add_getattr(compound.then_optional()).add<wire::Restorefh>());
  FileResult<CompoundResult> answer = co_await calls_.call(caller, compound);
  if (!answer) {
    // NFSv4 reports a target directory that is not empty as EXIST, and programs expect ENOTEMPTY.
    // The kernel has ruled out the other causes of EXIST.
    co_return answer.error().number == EEXIST ? FileError{ENOTEMPTY} : answer.error();
  }
  BothChanged changed;
  if (const auto results = answer->take<wire::Rename>()) {
    changed.second = take_attributes(*answer, results->target_cinfo);
    changed.first = take_attributes(*answer, results->source_cinfo);
  }
  co_return changed;
}

AsyncResult<DirectoryPage> V4DirectoryOps::send_list(const Caller& caller,
                                                     const FileHandle& directory,
                                                     std::uint64_t cookie,
                                                     std::uint64_t cookie_verifier,
                                                     ListDetail detail) {
  const bool from_the_start = cookie <= kAfterDotDot;
  const auto size = static_cast<std::uint32_t>(sizes_.page_size());
  Compound compound(wire::Opcode::readdir);
  compound.putfh(directory).add<wire::Readdir>(
      {from_the_start ? 0 : cookie, from_the_start ? 0 : cookie_verifier, size, size,
       attributes_to_list(detail)},
      8 + size);
  add_getattr(compound.then_optional());
  if (cookie < kAfterDotDot) {
    add_getattr(compound.add<wire::Lookupp>());
  }
  FileResult<CompoundResult> answer = co_await calls_.call(caller, compound);
  if (!answer) {
    co_return answer.error();
  }
  auto results = answer->take<wire::Readdir>();
  if (!results) {
    co_return FileError{EIO};
  }
  DirectoryPage page{.cookie_verifier = results->cookieverf,
                     .last = results->eof,
                     .directory = take_attributes(*answer)};
  page.entries.reserve(results->entries.size() + 2);
  if (cookie < kAfterDot) {
    page.entries.push_back(dots(".", kAfterDot, page.directory));
  }
  if (cookie < kAfterDotDot) {
    const MaybeAttributes parent = take_attributes(*answer);
    page.entries.push_back(dots("..", kAfterDotDot, parent ? parent : page.directory));
  }
  for (wire::Entry& entry : results->entries) {
    if (entry.cookie <= kAfterDotDot) {
      co_return FileError{EIO};
    }
    page.entries.push_back(from_wire(std::move(entry)));
  }
  co_return page;
}

AsyncResult<LookupResult> V4DirectoryOps::create_file(const Caller& caller,
                                                      const FileHandle& directory,
                                                      std::string_view name, const NewFile& file) {
  const bool needs_verifier = file.exclusive && !file.accessed;
  const OpenPtr open = opens_.prepare(caller, file.open_for != 0 ? file.open_for : kMayWrite);
  wire::Open::Arguments arguments = Opens::arguments_for(*open);
  arguments.claim = wire::OpenClaimType::null;
  arguments.name = name;
  arguments.create = {needs_verifier ? wire::CreateMode::exclusive4_1 : wire::CreateMode::guarded,
                      create_verifiers_(), to_wire(file)};
  Compound compound(wire::Opcode::open, CacheThis::yes);
  Opens::add_open(compound.putfh(directory).add<wire::Savefh>(), arguments).then_optional();
  add_getattr(add_getattr(add_getfh(compound)).add<wire::Restorefh>());
  const CallOptions options{.fence = opens_.undo_if_unaccounted(open, directory, name)};
  FileResult<CompoundResult> answer = co_await session_.call(caller, compound, options);
  const auto results = take_open(answer, *open);
  if (!results) {
    co_return results.error();
  }
  const Epoch epoch = answer->epoch;
  auto made = co_await take_made(caller, directory, name, std::move(*answer), results->cinfo);
  if (!made) {
    co_return made;
  }
  open->file = made->handle;
  opens_.adopt(open, *results, epoch);
  if (needs_verifier) {
    // The create verifier is stored in the times (RFC 8881 §18.16.4).
    constexpr timespec kNow{0, UTIME_NOW};
    const AttributeChanges changes{.accessed = kNow, .modified = kNow};
    const auto attributes =
        co_await metadata_ops_.set_attributes(caller, open->file, changes, nullptr);
    if (!attributes) {
      made = attributes.error();
    } else if (*attributes) {
      made->attributes = **attributes;
    }
  }
  if (made && file.open_for != 0) {
    made->opened = open->number;
  } else {
    opens_.close(open->number);
  }
  co_return made;
}

/// Reads the new file's handle and attributes, and its directory's, or asks for them if need be.
AsyncResult<LookupResult> V4DirectoryOps::take_made(const Caller& caller,
                                                    const FileHandle& directory,
                                                    std::string_view name, CompoundResult answer,
                                                    wire::ChangeInfo change) {
  std::optional<FileHandle> handle = take_handle(answer);
  const MaybeAttributes attributes = take_attributes(answer);
  if (!handle || !attributes) {
    answer = CompoundResult(Status::ok);  // Free the reply's registered memory before waiting.
    co_return co_await lookup(caller, directory, name);
  }
  LookupResult found{std::move(*handle), *attributes, take_attributes(answer, change)};
  co_return found;
}

}  // namespace rpcrdma::client::v4
