// Finding, listing, making, moving and removing names.

#include <sys/sysmacros.h>

#include <algorithm>

#include "client/rpc/call_failures.hpp"
#include "client/v3/conversions.hpp"
#include "client/v4/protocol.hpp"
#include "nfs/v4/contents.hpp"

namespace rpcrdma::client::v4 {
namespace {

/// Several hundred entries: few calls for a large directory, and little memory for each open one.
constexpr std::size_t kUsualPage = 65536;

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

AsyncResult<std::string> V4Protocol::read_link(const Caller& caller, const FileHandle& link) {
  Compound compound(wire::Opcode::readlink);
  // A Reply chunk, as the Linux client offers: a long target fails in a Write chunk on Linux 6.12.
  compound.putfh(link).add<wire::Readlink>({}, 12 + wire::kMaxPath);
  FileResult<CompoundResult> answer = co_await ask(caller, compound);
  if (!answer) {
    co_return answer.error();
  }
  const auto results = answer->take<wire::Readlink>();
  if (!results) {
    co_return FileError{EIO};
  }
  co_return std::string(reinterpret_cast<const char*>(results->target.data()),
                        results->target.size());
}

AsyncResult<LookupResult> V4Protocol::lookup(const Caller& caller, const FileHandle& directory,
                                             std::string_view name) {
  Compound compound(wire::Opcode::lookup);
  add_getattr(compound.putfh(directory));
  if (name == "..") {
    compound.add<wire::Lookupp>();
  } else if (name != ".") {
    compound.add<wire::Lookup>({std::string(name)});
  }
  add_getattr(add_getfh(compound));
  FileResult<CompoundResult> answer = co_await ask(caller, compound);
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

/// A lowered size leaves room for little beside the data, so the page makes way for the attributes.
std::size_t V4Protocol::page_size() const {
  constexpr std::size_t kRest = 2 * kStatResultsSize + 256;
  if (read_size_.is_lowered()) {
    return std::max(read_size_.get(), kRest + 512) - kRest;
  }
  return std::min({std::max<std::size_t>(read_size_.get(), 4096), kUsualPage,
                   session_.limits().maxresponsesize - kRest - 512});
}

AsyncResult<DirectoryPage> V4Protocol::list(const Caller& caller, const FileHandle& directory,
                                            std::uint64_t cookie, std::uint64_t cookie_verifier,
                                            ListDetail detail) {
  std::size_t size = page_size();
  auto page = co_await send_list(caller, directory, cookie, cookie_verifier, detail);
  while (!page && should_retry_smaller(rpc_client_, read_size_, size, page.error())) {
    size = read_size_.get();
    page = co_await send_list(caller, directory, cookie, cookie_verifier, detail);
  }
  // A directory may be readable and not searchable.
  if (!page && page.error().number == EACCES && detail == ListDetail::attributes) {
    page = co_await send_list(caller, directory, cookie, cookie_verifier, ListDetail::names);
  }
  co_return page;
}

AsyncResult<DirectoryPage> V4Protocol::send_list(const Caller& caller, const FileHandle& directory,
                                                 std::uint64_t cookie,
                                                 std::uint64_t cookie_verifier, ListDetail detail) {
  const bool from_the_start = cookie <= kAfterDotDot;
  const auto size = static_cast<std::uint32_t>(page_size());
  Compound compound(wire::Opcode::readdir);
  compound.putfh(directory).add<wire::Readdir>(
      {from_the_start ? 0 : cookie, from_the_start ? 0 : cookie_verifier, size, size,
       attributes_to_list(detail)},
      8 + size);
  add_getattr(compound.then_optional());
  if (cookie < kAfterDotDot) {
    add_getattr(compound.add<wire::Lookupp>());
  }
  FileResult<CompoundResult> answer = co_await ask(caller, compound);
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

AsyncResult<LookupResult> V4Protocol::make(const Caller& caller, const FileHandle& directory,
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
  FileResult<CompoundResult> answer = co_await ask(caller, compound);
  if (!answer) {
    co_return answer.error();
  }
  const auto results = answer->take<wire::Create>();
  if (!results) {
    co_return FileError{EIO};
  }
  co_return co_await take_made(caller, directory, name, std::move(*answer), results->cinfo);
}

/// Reads the new file's handle and attributes, and its directory's, or asks for them if need be.
AsyncResult<LookupResult> V4Protocol::take_made(const Caller& caller, const FileHandle& directory,
                                                std::string_view name, CompoundResult answer,
                                                wire::ChangeInfo change) {
  std::optional<FileHandle> handle = take_handle(answer);
  const MaybeAttributes attributes = take_attributes(answer);
  if (!handle || !attributes) {
    answer = CompoundResult(Status::ok);  // Its memory is not ours to keep while we wait.
    co_return co_await lookup(caller, directory, name);
  }
  LookupResult found{std::move(*handle), *attributes, take_attributes(answer, change)};
  co_return found;
}

AsyncResult<BothChanged> V4Protocol::link(const Caller& caller, const FileHandle& file,
                                          const FileHandle& directory, std::string_view name) {
  Compound compound(wire::Opcode::link, CacheThis::yes);
  compound.putfh(file).add<wire::Savefh>().putfh(directory).add<wire::Link>({std::string(name)});
  add_getattr(add_getattr(compound.then_optional()).add<wire::Restorefh>());
  FileResult<CompoundResult> answer = co_await ask(caller, compound);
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

AsyncResult<MaybeAttributes> V4Protocol::remove(const Caller& caller, const FileHandle& directory,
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

AsyncResult<BothChanged> V4Protocol::rename(const Caller& caller, const FileHandle& from_directory,
                                            std::string_view from_name,
                                            const FileHandle& to_directory,
                                            std::string_view to_name) {
  Compound compound(wire::Opcode::rename, CacheThis::yes);
  compound.putfh(from_directory).add<wire::Savefh>().putfh(to_directory);
  compound.add<wire::Rename>({std::string(from_name), std::string(to_name)});
  add_getattr(add_getattr(compound.then_optional()).add<wire::Restorefh>());
  FileResult<CompoundResult> answer = co_await ask(caller, compound);
  if (!answer) {
    // The protocol has only this word for a directory that is in the way, and programs expect the
    // one that local file systems use. The kernel has ruled out the other causes.
    co_return answer.error().number == EEXIST ? FileError{ENOTEMPTY} : answer.error();
  }
  BothChanged changed;
  if (const auto results = answer->take<wire::Rename>()) {
    changed.second = take_attributes(*answer, results->target_cinfo);
    changed.first = take_attributes(*answer, results->source_cinfo);
  }
  co_return changed;
}

}  // namespace rpcrdma::client::v4
