// Creating, opening and closing regular files.

#include "client/v3/conversions.hpp"
#include "client/v4/protocol.hpp"

namespace rpcrdma::client::v4 {
namespace {

/// The results of a first OPEN. After a refusal there is nothing to undo.
FileResult<wire::Open::Results> take_open(FileResult<CompoundResult>& answer, HeldOpen& open) {
  if (!answer) {
    return answer.error();
  }
  if (auto results = answer->take<wire::Open>()) {
    return std::move(*results);
  }
  open.accounted_for = !answer->ok();
  return answer->ok() ? FileError{EIO} : answer->failure();
}

}  // namespace

AsyncResult<LookupResult> V4Protocol::create_file(const Caller& caller, const FileHandle& directory,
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
    // The verifier sits in the times (RFC 8881 §18.16.4).
    constexpr timespec kNow{0, UTIME_NOW};
    const AttributeChanges changes{.accessed = kNow, .modified = kNow};
    const auto attributes = co_await set_attributes(caller, open->file, changes, nullptr);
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

/// With no name, `place` is the file, and otherwise its directory.
AsyncResult<OpenedByName> V4Protocol::open_with_attributes(const Caller& caller,
                                                           const FileHandle& place,
                                                           std::string_view name, Rights rights) {
  const OpenPtr open = opens_.prepare(caller, rights);
  wire::Open::Arguments arguments = Opens::arguments_for(*open);
  const bool by_name = !name.empty();
  if (by_name) {
    arguments.claim = wire::OpenClaimType::null;
    arguments.name = name;
  }
  // By handle it can run again: a second OPEN by the same owner gives the same state.
  Compound compound(wire::Opcode::open, by_name ? CacheThis::yes : CacheThis::no);
  Opens::add_open(compound.putfh(place), arguments);
  if (by_name) {
    add_getfh(compound);
  }
  add_getattr(compound.add<wire::Access>({v3::access_to_ask(false)}));
  const CallOptions options{.fence = opens_.undo_if_unaccounted(open, place, name)};
  FileResult<CompoundResult> answer = co_await session_.call(caller, compound, options);
  const auto results = take_open(answer, *open);
  if (!results) {
    co_return results.error();
  }
  const std::optional<FileHandle> file = by_name ? take_handle(*answer) : place;
  if (!file) {
    co_return FileError{EIO};
  }
  open->file = *file;
  opens_.adopt(open, *results, answer->epoch);
  const auto access = answer->take<wire::Access>();
  const MaybeAttributes attributes = take_attributes(*answer);
  if (!access || !answer->ok() || (by_name && !attributes)) {
    opens_.close(open->number);
    co_return answer->ok() ? FileError{EIO} : answer->failure();
  }
  OpenedByName opened{*file,
                      {open->number, {v3::rights_from_access(access->access, false), attributes}}};
  co_return opened;
}

AsyncResult<Opened> V4Protocol::open_checked(const Caller& caller, const FileHandle& file,
                                             Rights rights) {
  const auto found = co_await open_with_attributes(caller, file, "", rights);
  co_return found ? FileResult<Opened>(found->opened) : found.error();
}

AsyncResult<OpenedByName> V4Protocol::open_by_name(const Caller& caller,
                                                   const FileHandle& directory,
                                                   std::string_view name, Rights rights) {
  return open_with_attributes(caller, directory, name, rights);
}

AsyncResult<OpenState> V4Protocol::open(const Caller& caller, const FileHandle& file,
                                        Rights rights) {
  const FileResult<Opened> opened = co_await open_checked(caller, file, rights);
  co_return opened ? FileResult<OpenState>(opened->state) : opened.error();
}

Async<void> V4Protocol::close(const Caller& caller, const FileHandle& /*file*/) {
  opens_.close(caller.open_state);
  co_return;
}

}  // namespace rpcrdma::client::v4
