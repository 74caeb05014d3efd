#include "client/v4/ops/open_ops.hpp"

#include <optional>
#include <utility>

#include "client/v3/conversions.hpp"
#include "client/v4/conversions.hpp"

namespace rpcrdma::client::v4 {

AsyncResult<OpenState> V4OpenOps::open(const Caller& caller, const FileHandle& file,
                                       Rights rights) {
  const FileResult<Opened> opened = co_await open_checked(caller, file, rights);
  co_return opened ? FileResult<OpenState>(opened->state) : opened.error();
}

Async<void> V4OpenOps::close(const Caller& caller, const FileHandle& /*file*/) {
  opens_.close(caller.open_state);
  co_return;
}

AsyncResult<Opened> V4OpenOps::open_checked(const Caller& caller, const FileHandle& file,
                                            Rights rights) {
  const auto found = co_await open_with_attributes(caller, file, "", rights);
  co_return found ? FileResult<Opened>(found->opened) : found.error();
}

AsyncResult<OpenedByName> V4OpenOps::open_by_name(const Caller& caller, const FileHandle& directory,
                                                  std::string_view name, Rights rights) {
  return open_with_attributes(caller, directory, name, rights);
}

/// With no name, `place` is the file, and otherwise its directory.
AsyncResult<OpenedByName> V4OpenOps::open_with_attributes(const Caller& caller,
                                                          const FileHandle& place,
                                                          std::string_view name, Rights rights) {
  const OpenPtr open = opens_.prepare(caller, rights);
  wire::Open::Arguments arguments = Opens::arguments_for(*open);
  const bool by_name = !name.empty();
  if (by_name) {
    arguments.claim = wire::OpenClaimType::null;
    arguments.name = name;
  }
  // An OPEN by filehandle is idempotent: a second one by the same owner gives the same stateid.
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

}  // namespace rpcrdma::client::v4
