#include "client/v4/ops/extent_ops.hpp"

#include <algorithm>
#include <utility>

#include "client/v4/conversions.hpp"
#include "nfs/v4/contents.hpp"

namespace rpcrdma::client::v4 {
namespace {

/// A COPY holds a slot and one of the server's threads, and must end well within `timeo`.
constexpr std::uint64_t kLargestCopy = std::uint64_t{64} << 20;

}  // namespace

AsyncResult<std::uint64_t> V4ExtentOps::seek(const Caller& caller, const FileHandle& file,
                                             std::uint64_t offset, SeekTarget target) {
  const auto wanted =
      target == SeekTarget::data ? wire::DataContent::data : wire::DataContent::hole;
  const CompoundRunner::Builder build = [&](const wire::Stateid& state, const wire::Stateid&) {
    Compound compound(wire::Opcode::seek);
    compound.putfh(file).add<wire::Seek>({state, offset, wanted});
    return compound;
  };
  const CompoundRunner::IoCallers callers{.reader = &caller};
  FileResult<CompoundResult> answer = co_await calls_.call_with_stateids(callers, build, nullptr);
  if (!answer) {
    co_return answer.error();
  }
  const auto results = answer->take<wire::Seek>();
  if (results && results->eof && target == SeekTarget::data) {
    co_return FileError{ENXIO};
  }
  if (!results || results->offset < offset || results->offset > sizes_.limits().file_size) {
    co_return FileError{EIO};
  }
  co_return results->offset;
}

AsyncResult<MaybeAttributes> V4ExtentOps::change_space(const Caller& caller, const FileHandle& file,
                                                       SpaceChange change, std::uint64_t offset,
                                                       std::uint64_t size, Fence fence) {
  const bool allocates = change == SpaceChange::allocate;
  const CompoundRunner::Builder build = [&](const wire::Stateid&, const wire::Stateid& state) {
    const wire::ExtentArguments extent{state, offset, size};
    Compound compound(allocates ? wire::Opcode::allocate : wire::Opcode::deallocate,
                      CacheThis::yes);
    compound.putfh(file);
    allocates ? compound.add<wire::Allocate>(extent) : compound.add<wire::Deallocate>(extent);
    add_getattr(compound.add<wire::Commit>().then_optional());
    return compound;
  };
  const CompoundRunner::IoCallers callers{.writer = &caller};
  FileResult<CompoundResult> answer =
      co_await calls_.call_with_stateids(callers, build, std::move(fence));
  if (!answer) {
    co_return answer.error();
  }
  (void)(allocates ? answer->take<wire::Allocate>() : answer->take<wire::Deallocate>());
  (void)answer->take<wire::Commit>();
  co_return take_attributes(*answer);
}

AsyncResult<Copied> V4ExtentOps::copy(const CopyEnd& source, const CopyEnd& target,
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
  const FileResult<Attributes> now =
      co_await metadata_ops_.get_attributes(source.caller, source.file);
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

AsyncResult<Copied> V4ExtentOps::send_copy(const CopyEnd& source, const CopyEnd& target,
                                           std::uint64_t size, Fence fence) {
  const CompoundRunner::Builder build = [&](const wire::Stateid& from, const wire::Stateid& to) {
    Compound compound(wire::Opcode::copy, CacheThis::yes);
    compound.putfh(source.file).add<wire::Savefh>().putfh(target.file);
    compound.add<wire::Copy>({{from, to, source.offset, target.offset, size}});
    add_getattr(compound.add<wire::Commit>().then_optional());
    return compound;
  };
  const CompoundRunner::IoCallers callers{&source.caller, &target.caller};
  FileResult<CompoundResult> answer =
      co_await calls_.call_with_stateids(callers, build, std::move(fence));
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
