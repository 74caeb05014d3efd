#include "client/v4/ops/data_ops.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "client/v4/conversions.hpp"
#include "nfs/common/append.hpp"
#include "nfs/v4/contents.hpp"

namespace rpcrdma::client::v4 {

AsyncResult<DataRead> V4DataOps::read(const Caller& caller, const FileHandle& file,
                                      std::uint64_t offset, std::size_t size) {
  FileResult<DataRead> piece = co_await send_read(caller, file, offset, size);
  while (!piece && sizes_.should_retry_read(size, piece.error())) {
    size = sizes_.read_size();
    piece = co_await send_read(caller, file, offset, size);
  }
  co_return piece;
}

AsyncResult<DataWritten> V4DataOps::write(const Caller& caller, const FileHandle& file,
                                          std::uint64_t offset, const Buffer& data,
                                          Stability stability, Fence fence) {
  FileResult<DataWritten> written =
      co_await send_write(caller, file, offset, data, stability, fence);
  std::size_t size = data.size();
  while (!written && sizes_.should_retry_write(size, written.error())) {
    size = sizes_.write_size();
    // The failed WRITE may still run, but it has the same bytes. It holds the fence for as long as
    // the server could run it.
    written = co_await send_write(caller, file, offset, data, stability, fence);
  }
  co_return written;
}

AsyncResult<DataWritten> V4DataOps::write_and_set(const Caller& caller, const FileHandle& file,
                                                  std::uint64_t offset, const Buffer& data,
                                                  const AttributeChanges& changes, Fence fence) {
  FileResult<DataWritten> written =
      co_await send_write(caller, file, offset, data, Stability::stable, fence, &changes);
  if (!written && sizes_.should_retry_write(data.size(), written.error())) {
    written = co_await write(caller, file, offset, data, Stability::stable, fence);
  }
  co_return written;
}

AsyncResult<Committed> V4DataOps::commit(const Caller& caller, const FileHandle& file) {
  Compound compound(wire::Opcode::commit);
  compound.putfh(file).add<wire::Commit>();
  FileResult<CompoundResult> answer = co_await calls_.call(caller, compound);
  if (!answer) {
    co_return answer.error();
  }
  const auto results = answer->take<wire::Commit>();
  co_return results ? FileResult<Committed>(Committed{results->writeverf}) : FileError{EIO};
}

/// It asks for no attributes: a READ that comes last lets a server send its data without a copy.
AsyncResult<DataRead> V4DataOps::send_read(const Caller& caller, const FileHandle& file,
                                           std::uint64_t offset, std::size_t size) {
  const CompoundRunner::Builder build = [&](const wire::Stateid& state, const wire::Stateid&) {
    size = std::min(size, sizes_.limits().read_size);
    Compound compound(wire::Opcode::read);
    compound.putfh(file).add<wire::Read>({state, offset, static_cast<std::uint32_t>(size)}, 16);
    compound.expect_bulk(size);
    return compound;
  };
  const CompoundRunner::IoCallers callers{.reader = &caller};
  FileResult<CompoundResult> answer = co_await calls_.call_with_stateids(callers, build, nullptr);
  if (!answer) {
    co_return answer.error();
  }
  auto results = answer->take<wire::Read>();
  if (!results || results->data.size() > size || (results->data.empty() && !results->eof)) {
    co_return FileError{EIO};
  }
  DataRead piece{std::move(results->data), results->eof};
  co_return piece;
}

AsyncResult<DataWritten> V4DataOps::send_write(const Caller& caller, const FileHandle& file,
                                               std::uint64_t offset, const Buffer& data,
                                               Stability stability, Fence fence,
                                               const AttributeChanges* changes) {
  std::size_t size = 0;
  bool sets = false;
  const CompoundRunner::Builder build = [&](const wire::Stateid&, const wire::Stateid& state) {
    size = std::min(data.size(), sizes_.limits().write_size);
    // The server flushes after a SETATTR anyway, so one flush serves the data too.
    sets = changes != nullptr && size == data.size();
    const auto how = stability == Stability::stable && !sets ? wire::StableHow::file_sync
                                                             : wire::StableHow::unstable;
    Compound compound(wire::Opcode::write, CacheThis::yes);
    if (nfs::Append::in(offset)) {
      compound.run_at_most_once();
    }
    add_pre_op_getattr(compound.putfh(file))
        .add<wire::Write>({state, offset, how, data.slice(0, size)});
    compound.then_optional();
    if (sets) {
      compound.add<wire::Setattr>({wire::kAnonymousStateid, to_wire(*changes)}).add<wire::Commit>();
    }
    add_getattr(compound);
    return compound;
  };
  const CompoundRunner::IoCallers callers{.writer = &caller};
  FileResult<CompoundResult> answer =
      co_await calls_.call_with_stateids(callers, build, std::move(fence));
  if (!answer) {
    co_return answer.error();
  }
  const std::optional<std::uint64_t> before = take_wcc_before(*answer);
  const auto results = answer->take<wire::Write>();
  if (!results || results->count == 0 || results->count > size) {
    co_return FileError{EIO};
  }
  const bool were_set = sets && answer->take<wire::Setattr>();
  const auto committed = were_set ? answer->take<wire::Commit>() : std::nullopt;
  const bool stable = results->committed == wire::StableHow::file_sync ||
                      (committed && committed->writeverf == results->writeverf);
  co_return DataWritten{results->count, stable ? Stability::stable : Stability::unstable,
                        results->writeverf, take_attributes(*answer, before), were_set};
}

}  // namespace rpcrdma::client::v4
