#pragma once

#include <array>
#include <chrono>
#include <optional>

#include "lib/fabric/soft/mpa.hpp"
#include "lib/fabric/stream.hpp"

namespace rpcrdma::fabric::soft {

/// How long either end waits for the other's MPA Request or Reply.
constexpr std::chrono::seconds kMpaTimeout(10);

/// Reads one MPA Request or Reply from a stream, and not a byte more.
class MpaReader {
 public:
  explicit MpaReader(MpaFrameKind kind) : kind_(kind) {}

  /// Empty until the frame is whole.
  Result<std::optional<MpaFrame>, Fault> read(Stream& stream) {
    while (true) {
      auto progress = decode_mpa({bytes_.data(), size_}, kind_);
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
        return std::optional<MpaFrame>();
      }
      size_ += *received;
    }
  }

 private:
  MpaFrameKind kind_;
  std::array<std::byte, MpaFrame::kMaxSize> bytes_{};
  std::size_t size_ = 0;
};

}  // namespace rpcrdma::fabric::soft
