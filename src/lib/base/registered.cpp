#include "lib/base/storage.hpp"
#include "rpcrdma/memory.hpp"

namespace rpcrdma {
namespace {

class RegisteredStorage final : public detail::Storage {
 public:
  explicit RegisteredStorage(Buffer memory)
      : memory_(std::move(memory)),
        range_(std::make_shared<std::span<std::byte>>(memory_.bytes())) {}

 private:
  ~RegisteredStorage() override = default;

  void release() noexcept override { delete this; }
  detail::RegisteredRange registered_range() const noexcept override { return range_; }

  Buffer memory_;
  detail::RegisteredRange range_;
};

}  // namespace

Buffer registered(Buffer memory) {
  if (memory.empty() || detail::Storage::registered_range_of(memory)) {
    return memory;
  }
  const std::span<std::byte> bytes = memory.bytes();
  return (new RegisteredStorage(std::move(memory)))->make_buffer(bytes);
}

}  // namespace rpcrdma
