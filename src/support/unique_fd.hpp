#pragma once

#include <unistd.h>

#include <utility>

namespace rpcrdma {

/// Owns a file descriptor. A negative one means none.
class UniqueFd {
 public:
  UniqueFd() = default;
  explicit UniqueFd(int descriptor) noexcept : descriptor_(descriptor) {}
  UniqueFd(UniqueFd&& other) noexcept : descriptor_(other.release()) {}
  UniqueFd& operator=(UniqueFd&& other) noexcept {
    reset(other.release());
    return *this;
  }
  ~UniqueFd() { reset(); }

  int get() const noexcept { return descriptor_; }
  explicit operator bool() const noexcept { return descriptor_ >= 0; }

  [[nodiscard]] int release() noexcept { return std::exchange(descriptor_, -1); }

  void reset(int descriptor = -1) noexcept {
    if (const int old = std::exchange(descriptor_, descriptor); old >= 0) {
      ::close(old);
    }
  }

 private:
  int descriptor_ = -1;
};

}  // namespace rpcrdma
