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
  return open_and_read(caller, file, rights, 0);
}

AsyncResult<Opened> V4OpenOps::open_and_read(const Caller& caller, const FileHandle& file,
                                             Rights rights, std::size_t size) {
  if ((rights & kMayWrite) != 0) {
    co_await delegations_.make_way_for_writer(caller.interruption, file);
  }
  size = size + kStatResultsSize <= sizes_.limits().read_size ? size : 0;
  auto found = co_await open_with_attributes(caller, file, "", rights, size);
  if (!found && size > 0 && found.error().undeliverable) {
    (void)sizes_.should_retry_read(size, found.error());
    found = co_await open_with_attributes(caller, file, "", rights, 0);
  }
  if (!found) {
    co_return found.error();
  }
  co_return std::move(found->opened);
}

AsyncResult<OpenedByName> V4OpenOps::open_by_name(const Caller& caller, const FileHandle& directory,
                                                  std::string_view name, Rights rights) {
  return open_with_attributes(caller, directory, name, rights, 0);
}

/// With no name, `place` is the file, and otherwise its directory.
AsyncResult<OpenedByName> V4OpenOps::open_with_attributes(const Caller& caller,
                                                          const FileHandle& place,
                                                          std::string_view name, Rights rights,
                                                          std::size_t read_size) {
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
  if (read_size > 0) {
    compound.then_optional()
        .add<wire::Read>({wire::kCurrentStateid, 0, static_cast<std::uint32_t>(read_size)}, 16)
        .expect_bulk(read_size);
  }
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
  if (read_size > 0) {
    opened.opened.contents = take_contents(*answer, attributes);
  }
  co_return opened;
}

std::optional<Buffer> take_contents(CompoundResult& answer, const MaybeAttributes& attributes) {
  const auto results = answer.take<wire::Read>();
  if (!results || !attributes || results->data.size() != attributes->size) {
    return std::nullopt;
  }
  return Buffer::copy_of(results->data.bytes());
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
