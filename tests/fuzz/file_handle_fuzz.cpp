// A handle names what it was made for, and nothing that a client does to it names anything else.

#include <algorithm>

#include "fuzz/rig/fuzz.hpp"
#include "server/fh/handle.hpp"

namespace rpcrdma::fuzz {
namespace {

using namespace storage;

HandleContents take_contents(Input& input) {
  HandleContents contents{
      .export_id = input.u64(),
      .file = {.kind = static_cast<HandleKind>(input.u8()), .type = input.u8()}};
  if (input.flag()) {
    contents.submount = input.u64();
  }
  contents.file.bytes =
      input.text().substr(0, contents.submount ? FileId::kMaxSizeInSubmount : FileId::kMaxSize);
  return contents;
}

void require_refusal(const HandleCodec& codec, const Handle& handle) {
  const ErrnoOr<HandleContents> decoded = codec.decode(handle);
  require(!decoded, "a handle that this key did not sign is refused");
  require(decoded.error() == (could_be_handle(handle) ? Errno{ESTALE} : kMalformedHandle),
          "its size alone decides between stale and malformed");
  require(could_be_handle(handle) || !is_pseudo(handle),
          "what is no handle is no pseudo directory");
}

}  // namespace

std::vector<Seed> make_seeds() {
  std::vector<Seed> seeds(2);
  seeds[0].u64(1).u8(1).u8(1).flag(false).text("12345678").u8(36).u64(1);
  seeds[1].u64(2).u8(3).u8(0).flag(true).u64(7).text("1234").u8(64).u32(0x100);
  return seeds;
}

void run(Input input) {
  static const HandleCodec codec(SecretKey{1});
  static const HandleCodec other_key(SecretKey{2});

  const HandleContents contents = take_contents(input);
  if (contents.file.bytes.empty()) {
    return;  // Every file has an id.
  }
  const Handle handle = codec.encode(contents.export_id, contents.file, contents.submount);
  const ErrnoOr<HandleContents> decoded = codec.decode(handle);
  require(decoded && decoded->export_id == contents.export_id && decoded->file == contents.file &&
              decoded->submount == contents.submount,
          "a handle survives a round trip");
  require(is_pseudo(handle) == (contents.file.kind == HandleKind::pseudo), "its kind shows");
  require_refusal(other_key, handle);

  Handle forged(input.u8());
  std::copy_n(handle.begin(), std::min(handle.size(), forged.size()), forged.begin());
  for (std::byte& byte : forged) {
    byte ^= std::byte{input.u8()};
  }
  if (forged != handle) {
    require_refusal(codec, forged);
  }
}

}  // namespace rpcrdma::fuzz
