#include "client/v3/data_ops.hpp"

#include <utility>

#include "client/rpc/call_failures.hpp"

namespace rpcrdma::client::v3 {

AsyncResult<DataRead> V3DataOps::read(const Caller& caller, const FileHandle& file,
                                      std::uint64_t offset, std::size_t size) {
  FileResult<DataRead> piece = co_await send_read(caller, file, offset, size);
  while (!piece && should_retry_smaller(calls_.rpc_client(), read_size_, size, piece.error())) {
    size = read_size_.get();
    piece = co_await send_read(caller, file, offset, size);
  }
  co_return piece;
}

AsyncResult<DataWritten> V3DataOps::write(const Caller& caller, const FileHandle& file,
                                          std::uint64_t offset, const Buffer& data,
                                          Stability stability, Fence fence) {
  FileResult<DataWritten> written =
      co_await send_write(caller, file, offset, data, stability, fence);
  std::size_t size = data.size();
  while (!written &&
         should_retry_smaller(calls_.rpc_client(), write_size_, size, written.error())) {
    size = write_size_.get();
    // The failed WRITE may still run, but it has the same bytes. It holds the fence for as long as
    // the server could run it.
    const Buffer start = data.slice(0, size);
    written = co_await send_write(caller, file, offset, start, stability, fence);
  }
  co_return written;
}

AsyncResult<Committed> V3DataOps::commit(const Caller& caller, const FileHandle& file) {
  return calls_.call<wire::Commit, Committed>(caller, {to_wire(file)}, [](auto& results) {
    return Committed{results.writeverf, from_wire(results.file_wcc)};
  });
}

AsyncResult<DataRead> V3DataOps::send_read(const Caller& caller, const FileHandle& file,
                                           std::uint64_t offset, std::size_t size) {
  return calls_.call<wire::Read, DataRead>(
      caller, {to_wire(file), offset, static_cast<std::uint32_t>(size)},
      [size](auto& results) -> FileResult<DataRead> {
        if (results.count != results.data.size() || results.count > size ||
            (results.count == 0 && !results.eof)) {
          return FileError{EIO};
        }
        return DataRead{std::move(results.data), results.eof, from_wire(results.attributes)};
      });
}

AsyncResult<DataWritten> V3DataOps::send_write(const Caller& caller, const FileHandle& file,
                                               std::uint64_t offset, const Buffer& data,
                                               Stability stability, Fence fence) {
  const auto size = static_cast<std::uint32_t>(data.size());
  const auto how =
      stability == Stability::stable ? wire::StableHow::file_sync : wire::StableHow::unstable;
  const auto convert = [size](auto& results) -> FileResult<DataWritten> {
    if (results.count == 0 || results.count > size) {
      return FileError{EIO};
    }
    const bool stable = results.committed == wire::StableHow::file_sync;
    return DataWritten{results.count, stable ? Stability::stable : Stability::unstable,
                       results.writeverf, from_wire(results.file_wcc)};
  };
  return calls_.call<wire::Write, DataWritten>(
      caller, {to_wire(file), offset, size, how, data.share()}, convert, std::move(fence));
}

}  // namespace rpcrdma::client::v3
