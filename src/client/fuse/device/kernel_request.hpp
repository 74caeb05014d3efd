#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "client/fuse/device/abi.hpp"

namespace rpcrdma::mount {

/// One request, as read from /dev/fuse and cut into its parts. The parts refer to the bytes that
/// were parsed.
struct KernelRequest {
  /// None unless the bytes are one whole request, with all that its opcode calls for. Of a request
  /// with an unknown opcode only the header is parsed.
  static std::optional<KernelRequest> parse(ByteView bytes);

  /// The opcode's fixed structure. Members that this kernel does not send are zero.
  template <typename Struct>
  Struct arguments() const noexcept {
    return load_struct<Struct>(fixed);
  }

  /// False for a FORGET or an INTERRUPT.
  bool takes_reply() const noexcept;

  /// What a FORGET or a BATCH_FORGET takes back.
  std::vector<fuse_forget_one> forgets() const;

  fuse_in_header header{};
  ByteView fixed;
  std::string_view name;
  std::string_view second_name;  ///< A rename's new name, or a symlink's target.
  ByteView data;                 ///< Of a WRITE, a SETXATTR or a BATCH_FORGET.
};

}  // namespace rpcrdma::mount
