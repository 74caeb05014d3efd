#pragma once

#include <cstddef>
#include <cstdint>

#include "rpcrdma/buffer.hpp"
#include "server/vfs/files.hpp"

// Lending a file's cached pages to a socket, as nfsd does, in place of two copies.
//
// The pages stay the file's own until the client has them, so a change meanwhile shows in the
// reply. For a write, that is as if the READ had run later. A truncation leaves the pages whole,
// apart from the folio that holds the new end, whose rest it zeroes. A large folio can hold all of
// the reply. The reply's attributes are from before either, so the client drops that data when it
// next revalidates.
namespace rpcrdma::storage {

/// Each counts against the user's `fs.pipe-user-pages-soft`, whose default has room for 64.
inline constexpr std::size_t kMaxPipes = 32;

/// The size that a read of up to `count` bytes has, or 0 if it is better copied: because it is
/// small, or fits no pipe, or because the file has changed lately and so is likely to again.
std::size_t size_to_splice(const FileStat& file, std::uint64_t offset, std::size_t count);

/// Exactly those bytes, in a pipe. It is empty after any failure or shortage, and then the caller
/// copies. It blocks as a read would.
Buffer splice_to_pipe(int file, std::uint64_t offset, std::size_t size);

}  // namespace rpcrdma::storage
