#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "server/vfs/files.hpp"
#include "server/vfs/outcome.hpp"

namespace rpcrdma::storage {

using SecretKey = std::array<unsigned char, 32>;
using ExportId = std::uint64_t;

/// Names a file system below an export.
using BranchId = std::uint64_t;

/// Stored in handles: never renumber.
enum class HandleKind : std::uint8_t { kernel = 1, indexed = 2, pseudo = 3 };

/// Names a file within one export.
struct FileId {
  static constexpr std::size_t kMaxSize = 36;
  static constexpr std::size_t kMaxSizeInBranch = kMaxSize - sizeof(BranchId);

  HandleKind kind = HandleKind::kernel;
  std::uint8_t type = 0;  ///< The file system's handle type; 0 if indexed.
  std::string bytes;

  auto operator<=>(const FileId&) const = default;
};

struct HandleContents {
  ExportId export_id = 0;
  FileId file;
  std::optional<BranchId> branch;
};

/// Whether it claims to be of a pseudo directory (see NameSpace). Nothing else is checked.
bool is_pseudo(HandleView handle) noexcept;

/// Makes and checks handles. Clients keep them for ever, so this layout never changes:
///
///     version (1) = 1 | kind (1) | type (1) | flags (1) | export id (8) | file id (to 36) | MAC
///     (16)
///
/// Flag bit 0 marks a file on a file system below the export. Its file id begins with a BranchId.
class HandleCodec {
 public:
  explicit HandleCodec(const SecretKey& key) noexcept;

  Handle encode(ExportId export_id, const FileId& file, std::optional<BranchId> branch = {}) const;

  /// Gives kMalformedHandle for what cannot be a handle, and ESTALE for one not signed by this key.
  Outcome<HandleContents> decode(HandleView handle) const;

 private:
  using Mac = std::array<unsigned char, 16>;

  Mac sign(std::string_view bytes) const noexcept;

  std::array<unsigned char, 16> mac_key_{};
};

}  // namespace rpcrdma::storage
