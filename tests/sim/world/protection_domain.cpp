#include "world/protection_domain.hpp"

#include <algorithm>

namespace rpcrdma::sim {
namespace {

bool allows(fabric::Access given, fabric::Access wanted) {
  return given.local_write >= wanted.local_write && given.remote_read >= wanted.remote_read &&
         given.remote_write >= wanted.remote_write && given.bind_windows >= wanted.bind_windows;
}

}  // namespace

class Keys::Registration final : public fabric::Region {
 public:
  Registration(std::shared_ptr<Keys> keys, std::uint32_t key)
      : alive_(keys->machine_.cluster), keys_(std::move(keys)), key_(key) {}

  ~Registration() override {
    keys_->grants_.erase(key_);
    if (std::erase_if(keys_->grants_,
                      [this](const auto& entry) { return entry.second.region_key == key_; }) > 0) {
      keys_->machine_.cluster.world.violation("a region was destroyed under a bound window");
    }
  }

  std::uint32_t local_key() const override { return key_; }
  std::uint32_t remote_key() const override { return key_; }

 private:
  Alive alive_;
  std::shared_ptr<Keys> keys_;
  std::uint32_t key_;
};

Result<std::unique_ptr<fabric::Region>, Fault> Keys::register_memory(std::span<std::byte> memory,
                                                                     fabric::Access access) {
  if (access.remote_write && !access.local_write) {
    machine_.cluster.world.violation("remote write was asked for without local write");
  }
  const std::uint32_t key = new_key();
  grants_[key] = {memory, access};
  return std::unique_ptr<fabric::Region>(std::make_unique<Registration>(shared_from_this(), key));
}

const Keys::Grant* Keys::find(std::uint32_t key, std::uintptr_t start, std::size_t length,
                              fabric::Access rights) const {
  const auto found = grants_.find(key);
  if (found == grants_.end() || !allows(found->second.access, rights)) {
    return nullptr;
  }
  const std::span<std::byte> memory = found->second.memory;
  const std::uintptr_t offset = start - reinterpret_cast<std::uintptr_t>(memory.data());
  return offset <= memory.size() && length <= memory.size() - offset ? &found->second : nullptr;
}

bool Keys::covers(const fabric::LocalSegment& segment, fabric::Access rights) const {
  const Grant* grant =
      find(segment.key, reinterpret_cast<std::uintptr_t>(segment.data), segment.length, rights);
  return grant != nullptr && grant->window_owner == nullptr;
}

std::byte* Keys::reach(const End& through, const fabric::RemoteSegment& segment,
                       fabric::Access rights) const {
  const Grant* grant = find(segment.key, segment.offset, segment.length, rights);
  if (grant == nullptr || (grant->window_owner != nullptr && grant->window_owner != &through)) {
    return nullptr;
  }
  return reinterpret_cast<std::byte*>(segment.offset);
}

bool Keys::bind(const End& owner, const fabric::Work& work) {
  const fabric::LocalSegment& range = work.local[0];
  const auto same_window = grants_.lower_bound(work.window.key & ~0xffU);
  if ((same_window != grants_.end() && same_window->first >> 8 == work.window.key >> 8) ||
      !covers(range, {.local_write = work.access.remote_write, .bind_windows = true})) {
    return false;
  }
  grants_[work.window.key] = {{range.data, range.length}, work.access, &owner, range.key};
  return true;
}

bool Keys::invalidate(const End& owner, std::uint32_t key) {
  const auto found = grants_.find(key);
  if (found == grants_.end() || found->second.window_owner != &owner) {
    return false;
  }
  grants_.erase(found);
  return true;
}

void Keys::free_windows(const End& owner) {
  std::erase_if(grants_, [&](const auto& entry) { return entry.second.window_owner == &owner; });
}

}  // namespace rpcrdma::sim
