#include "server/fh/handle.hpp"

#include <sodium.h>

#include "server/vfs/bytes.hpp"
#include "support/invariant.hpp"

namespace rpcrdma::storage {
namespace {

constexpr char kVersion = 1;
constexpr char kInSubmount = 1;
constexpr std::size_t kHeaderSize = 12;
constexpr std::size_t kMacSize = crypto_shorthash_siphashx24_BYTES;
static_assert(kMacSize == crypto_verify_16_BYTES);
static_assert(kHeaderSize + FileId::kMaxSize + kMacSize == kMaxHandleSize);

}  // namespace

bool could_be_handle(HandleView handle) noexcept {
  return handle.size() > kHeaderSize + kMacSize && handle.size() <= kMaxHandleSize;
}

bool is_pseudo(HandleView handle) noexcept {
  return could_be_handle(handle) && static_cast<HandleKind>(handle[1]) == HandleKind::pseudo;
}

HandleCodec::HandleCodec(const SecretKey& key) noexcept {
  crypto_kdf_blake2b_derive_from_key(mac_key_.data(), mac_key_.size(), 1, "handles1", key.data());
}

HandleCodec::Mac HandleCodec::sign(std::string_view bytes) const noexcept {
  Mac mac{};
  crypto_shorthash_siphashx24(mac.data(), octets(bytes), bytes.size(), mac_key_.data());
  return mac;
}

Handle HandleCodec::encode(ExportId export_id, const FileId& file,
                           std::optional<SubmountId> submount) const {
  invariant(file.bytes.size() <= (submount ? FileId::kMaxSizeInSubmount : FileId::kMaxSize),
            "a file id fits in a handle");
  std::string bytes{kVersion, static_cast<char>(file.kind), static_cast<char>(file.type),
                    submount ? kInSubmount : char{0}};
  append_u64(bytes, export_id);
  if (submount) {
    append_u64(bytes, *submount);
  }
  bytes += file.bytes;
  const Mac mac = sign(bytes);
  bytes.append(mac.begin(), mac.end());
  const auto view = std::as_bytes(std::span(bytes));
  return {view.begin(), view.end()};
}

ErrnoOr<HandleContents> HandleCodec::decode(HandleView handle) const {
  if (!could_be_handle(handle)) {
    return kMalformedHandle;
  }
  const std::string_view body = as_text(handle.first(handle.size() - kMacSize));
  if (crypto_verify_16(sign(body).data(), octets(as_text(handle.last(kMacSize)))) != 0) {
    return Errno{ESTALE};
  }
  if (body[0] != kVersion || (body[3] & ~kInSubmount) != 0) {
    return Errno{ESTALE};  // From a later release with the same key.
  }
  HandleContents contents{.export_id = read_u64(body.substr(4)),
                          .file = {static_cast<HandleKind>(body[1]), octets(body)[2],
                                   std::string(body.substr(kHeaderSize))}};
  if (body[3] == kInSubmount) {
    contents.submount = read_u64(contents.file.bytes);
    contents.file.bytes.erase(0, sizeof(SubmountId));
  }
  return contents;
}

}  // namespace rpcrdma::storage
