#pragma once

// This directory owns file handles: their signed format, and the two resolvers that turn a file id
// back into an inode. One uses open_by_handle_at, and the other an LMDB index. Encoding and
// decoding never block. The resolvers do, and never run on the event loop. It may call
// vfs/inode.hpp, the other basic types of vfs and SharedFlush, and knows nothing of export rules.

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "server/vfs/errno.hpp"
#include "server/vfs/files.hpp"

namespace rpcrdma::storage {

using SecretKey = std::array<unsigned char, 32>;
using ExportId = std::uint64_t;

/// Identifies a file system below an export.
using SubmountId = std::uint64_t;

/// Stored in handles: never renumber.
enum class HandleKind : std::uint8_t { kernel = 1, indexed = 2, pseudo = 3 };

/// Names a file within one export.
struct FileId {
  static constexpr std::size_t kMaxSize = 36;
  static constexpr std::size_t kMaxSizeInSubmount = kMaxSize - sizeof(SubmountId);

  HandleKind kind = HandleKind::kernel;
  std::uint8_t type = 0;  ///< The file system's handle type; 0 if indexed.
  std::string bytes;

  auto operator<=>(const FileId&) const = default;
};

struct HandleContents {
  ExportId export_id = 0;
  FileId file;
  std::optional<SubmountId> submount;
};

/// Whether the handle claims to be that of a pseudo directory (see PseudoFs). Nothing else is
/// checked.
bool is_pseudo(HandleView handle) noexcept;

/// Makes and checks handles. Clients keep them for ever, so this layout never changes:
///
///     version (1) = 1 | kind (1) | type (1) | flags (1) | export id (8) | file id (to 36) | MAC
///     (16)
///
/// Flag bit 0 marks a file on a file system below the export. Its file id begins with a SubmountId.
class HandleCodec {
 public:
  explicit HandleCodec(const SecretKey& key) noexcept;

  Handle encode(ExportId export_id, const FileId& file,
                std::optional<SubmountId> submount = {}) const;

  /// Returns kMalformedHandle for what cannot be a handle, and ESTALE for one not signed by this
  /// key.
  ErrnoOr<HandleContents> decode(HandleView handle) const;

 private:
  using Mac = std::array<unsigned char, 16>;

  Mac sign(std::string_view bytes) const noexcept;

  std::array<unsigned char, 16> mac_key_{};
};

}  // namespace rpcrdma::storage
