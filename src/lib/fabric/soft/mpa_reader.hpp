#pragma once

#include <array>
#include <chrono>
#include <optional>

#include "lib/fabric/soft/mpa.hpp"
#include "lib/fabric/stream.hpp"

namespace rpcrdma::fabric::soft {

/// How long either end waits for the other's set-up frame.
constexpr std::chrono::seconds kSetupPatience(10);

/// Reads one set-up frame from a stream, and not a byte more.
class SetupReader {
 public:
  explicit SetupReader(SetupKind kind) : kind_(kind) {}

  /// Empty until the frame is whole.
  Result<std::optional<SetupFrame>, Fault> read(Stream& stream) {
    while (true) {
      auto progress = decode_setup({bytes_.data(), size_}, kind_);
      if (!progress) {
        return progress.error();
      }
      if (progress->frame) {
        return std::move(progress->frame);
      }
      const iovec room{bytes_.data() + size_, progress->missing};
      const auto received = stream.read({&room, 1});
      if (!received) {
        return received.error();
      }
      if (*received == 0) {
        return std::optional<SetupFrame>();
      }
      size_ += *received;
    }
  }

 private:
  SetupKind kind_;
  std::array<std::byte, SetupFrame::kMaxSize> bytes_{};
  std::size_t size_ = 0;
};

}  // namespace rpcrdma::fabric::soft
