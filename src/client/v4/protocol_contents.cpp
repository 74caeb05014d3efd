// Reading, writing and copying a file's contents.

#include <algorithm>

#include "client/rpc/call_failures.hpp"
#include "client/v4/protocol.hpp"
#include "nfs/v4/contents.hpp"

namespace rpcrdma::client::v4 {
namespace {

/// A COPY holds a slot and one of the server's threads, and must end well within `timeo`.
constexpr std::uint64_t kLargestCopy = std::uint64_t{64} << 20;

}  // namespace

AsyncResult<DataRead> V4Protocol::read(const Caller& caller, const FileHandle& file,
                                       std::uint64_t offset, std::size_t size) {
  FileResult<DataRead> piece = co_await send_read(caller, file, offset, size);
  while (!piece && should_retry_smaller(rpc_client_, read_size_, size, piece.error())) {
    size = read_size_.get();
    piece = co_await send_read(caller, file, offset, size);
  }
  co_return piece;
}

/// It asks for no attributes: a READ that comes last lets a server send its data without a copy.
AsyncResult<DataRead> V4Protocol::send_read(const Caller& caller, const FileHandle& file,
                                            std::uint64_t offset, std::size_t size) {
  const Builder build = [&](const wire::Stateid& state, const wire::Stateid&) {
    size = std::min(size, limits().read_size);
    Compound compound(wire::Opcode::read);
    compound.putfh(file).add<wire::Read>({state, offset, static_cast<std::uint32_t>(size)}, 16);
    compound.expect_bulk(size);
    return compound;
  };
  const Through through{.reader = &caller};
  FileResult<CompoundResult> answer = co_await ask_through(through, build, nullptr);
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

AsyncResult<DataWritten> V4Protocol::write(const Caller& caller, const FileHandle& file,
                                           std::uint64_t offset, const Buffer& data,
                                           Stability stability, Fence fence) {
  FileResult<DataWritten> written =
      co_await send_write(caller, file, offset, data, stability, fence);
  std::size_t size = data.size();
  while (!written && should_retry_smaller(rpc_client_, write_size_, size, written.error())) {
    size = write_size_.get();
    // The first may have run, but it had the same bytes, and it holds the fence until it settles.
    written = co_await send_write(caller, file, offset, data, stability, fence);
  }
  co_return written;
}

AsyncResult<DataWritten> V4Protocol::send_write(const Caller& caller, const FileHandle& file,
                                                std::uint64_t offset, const Buffer& data,
                                                Stability stability, Fence fence) {
  const auto how =
      stability == Stability::stable ? wire::StableHow::file_sync : wire::StableHow::unstable;
  std::size_t size = 0;
  const Builder build = [&](const wire::Stateid&, const wire::Stateid& state) {
    size = std::min(data.size(), limits().write_size);
    Compound compound(wire::Opcode::write, CacheThis::yes);
    add_pre_op_getattr(compound.putfh(file))
        .add<wire::Write>({state, offset, how, data.slice(0, size)});
    add_getattr(compound.then_optional());
    return compound;
  };
  const Through through{.writer = &caller};
  FileResult<CompoundResult> answer = co_await ask_through(through, build, std::move(fence));
  if (!answer) {
    co_return answer.error();
  }
  const std::optional<std::uint64_t> before = take_wcc_before(*answer);
  const auto results = answer->take<wire::Write>();
  if (!results || results->count == 0 || results->count > size) {
    co_return FileError{EIO};
  }
  const bool stable = results->committed == wire::StableHow::file_sync;
  co_return DataWritten{results->count, stable ? Stability::stable : Stability::unstable,
                        results->writeverf, take_attributes(*answer, before)};
}

AsyncResult<Committed> V4Protocol::commit(const Caller& caller, const FileHandle& file) {
  Compound compound(wire::Opcode::commit);
  compound.putfh(file).add<wire::Commit>();
  FileResult<CompoundResult> answer = co_await ask(caller, compound);
  if (!answer) {
    co_return answer.error();
  }
  const auto results = answer->take<wire::Commit>();
  co_return results ? FileResult<Committed>(Committed{results->writeverf}) : FileError{EIO};
}

AsyncResult<std::uint64_t> V4Protocol::seek(const Caller& caller, const FileHandle& file,
                                            std::uint64_t offset, SeekTarget target) {
  const auto wanted =
      target == SeekTarget::data ? wire::DataContent::data : wire::DataContent::hole;
  const Builder build = [&](const wire::Stateid& state, const wire::Stateid&) {
    Compound compound(wire::Opcode::seek);
    compound.putfh(file).add<wire::Seek>({state, offset, wanted});
    return compound;
  };
  const Through through{.reader = &caller};
  FileResult<CompoundResult> answer = co_await ask_through(through, build, nullptr);
  if (!answer) {
    co_return answer.error();
  }
  const auto results = answer->take<wire::Seek>();
  if (results && results->eof && target == SeekTarget::data) {
    co_return FileError{ENXIO};
  }
  if (!results || results->offset < offset || results->offset > traits_.limits.file_size) {
    co_return FileError{EIO};
  }
  co_return results->offset;
}

AsyncResult<MaybeAttributes> V4Protocol::change_space(const Caller& caller, const FileHandle& file,
                                                      SpaceChange change, std::uint64_t offset,
                                                      std::uint64_t size, Fence fence) {
  const bool allocates = change == SpaceChange::allocate;
  const Builder build = [&](const wire::Stateid&, const wire::Stateid& state) {
    const wire::ExtentArguments extent{state, offset, size};
    Compound compound(allocates ? wire::Opcode::allocate : wire::Opcode::deallocate,
                      CacheThis::yes);
    compound.putfh(file);
    allocates ? compound.add<wire::Allocate>(extent) : compound.add<wire::Deallocate>(extent);
    add_getattr(compound.add<wire::Commit>().then_optional());
    return compound;
  };
  const Through through{.writer = &caller};
  FileResult<CompoundResult> answer = co_await ask_through(through, build, std::move(fence));
  if (!answer) {
    co_return answer.error();
  }
  (void)(allocates ? answer->take<wire::Allocate>() : answer->take<wire::Deallocate>());
  (void)answer->take<wire::Commit>();
  co_return take_attributes(*answer);
}

AsyncResult<Copied> V4Protocol::copy(const CopyEnd& source, const CopyEnd& target,
                                     std::uint64_t size, Fence fence) {
  // A call has one set of credentials, and each end may be open only to its own opener.
  if (source.caller.credentials != target.caller.credentials) {
    co_return FileError{EOPNOTSUPP};
  }
  size = std::min(size, kLargestCopy);
  FileResult<Copied> copied = co_await send_copy(source, target, size, fence);
  if (copied || copied.error().number != EINVAL) {
    co_return copied;
  }
  // A server may refuse a range that ends beyond the source (RFC 7862 §15.2.3).
  const FileResult<Attributes> now = co_await get_attributes(source.caller, source.file);
  if (!now) {
    co_return now.error();
  }
  if (now->size <= source.offset) {
    co_return Copied();
  }
  if (now->size - source.offset < size) {
    copied = co_await send_copy(source, target, now->size - source.offset, fence);
  }
  co_return copied;
}

AsyncResult<Copied> V4Protocol::send_copy(const CopyEnd& source, const CopyEnd& target,
                                          std::uint64_t size, Fence fence) {
  const Builder build = [&](const wire::Stateid& from, const wire::Stateid& to) {
    Compound compound(wire::Opcode::copy, CacheThis::yes);
    compound.putfh(source.file).add<wire::Savefh>().putfh(target.file);
    compound.add<wire::Copy>({{from, to, source.offset, target.offset, size}});
    add_getattr(compound.add<wire::Commit>().then_optional());
    return compound;
  };
  const Through through{&source.caller, &target.caller};
  FileResult<CompoundResult> answer = co_await ask_through(through, build, std::move(fence));
  if (!answer) {
    co_return answer.error();
  }
  const auto copied = answer->take<wire::Copy>();
  const auto committed = answer->take<wire::Commit>();
  if (!copied || !committed || copied->callback_id || copied->count > size ||
      (copied->count > 0 && copied->committed != wire::StableHow::file_sync &&
       copied->writeverf != committed->writeverf)) {
    co_return FileError{EIO};
  }
  co_return Copied{copied->count, take_attributes(*answer)};
}

}  // namespace rpcrdma::client::v4
