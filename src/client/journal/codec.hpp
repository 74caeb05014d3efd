#pragma once

// How a record's fields are laid out: one after another, in this machine's byte order, with no
// padding. A structure lists its fields in a static `fields(self, wire)`. A reader that comes to
// the end of a record leaves its remaining fields as they are, and one that stops early ignores the
// rest. So a field may be added at the end of a record with no new kArenaLayout.

#include <algorithm>
#include <cstring>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

#include "client/core/types.hpp"

namespace rpcrdma::client {

template <typename Value, typename Wire>
void visit_fields(Value& value, Wire& wire) {
  using Plain = std::remove_const_t<Value>;
  if constexpr (std::is_same_v<Plain, Credentials>) {
    wire(value.uid, value.gid, value.groups);
  } else if constexpr (std::is_same_v<Plain, Caller>) {
    wire(value.credentials, value.open_state);
  } else if constexpr (std::is_same_v<Plain, LockRange>) {
    wire(value.first, value.last);
  } else if constexpr (std::is_same_v<Plain, RangeLock>) {
    wire(value.range, value.kind);
  } else if constexpr (std::is_same_v<Plain, timespec>) {
    wire(value.tv_sec, value.tv_nsec);
  } else if constexpr (std::is_same_v<Plain, AttributeChanges>) {
    wire(value.permissions, value.uid, value.gid, value.size, value.accessed, value.modified);
  } else {
    Plain::fields(value, wire);
  }
}

/// With no destination it only counts.
class FieldWriter {
 public:
  explicit FieldWriter(std::byte* destination = nullptr) noexcept : destination_(destination) {}

  void operator()(const auto&... values) { (put(values), ...); }
  std::size_t size() const noexcept { return size_; }

 private:
  void put_bytes(const void* bytes, std::size_t size) {
    if (destination_ != nullptr && size > 0) {
      std::memcpy(destination_ + size_, bytes, size);
    }
    size_ += size;
  }

  template <typename Value>
  void put(const Value& value) {
    if constexpr (std::is_arithmetic_v<Value> || std::is_enum_v<Value>) {
      put_bytes(&value, sizeof value);
    } else if constexpr (requires { value.has_value(); }) {
      put(value.has_value());
      if (value) {
        put(*value);
      }
    } else if constexpr (std::ranges::range<Value>) {
      put(static_cast<std::uint32_t>(value.size()));
      if constexpr (sizeof(std::ranges::range_value_t<Value>) == 1) {
        put_bytes(value.data(), value.size());
      } else {
        for (const auto& element : value) {
          put(element);
        }
      }
    } else {
      visit_fields(value, *this);
    }
  }

  std::byte* destination_;
  std::size_t size_ = 0;
};

/// A view that it gives refers to the record.
class FieldReader {
 public:
  explicit FieldReader(std::span<const std::byte> bytes) noexcept : rest_(bytes) {}

  void operator()(auto&... values) { ((rest_.empty() ? void() : get(values)), ...); }

 private:
  std::span<const std::byte> take(std::size_t size) {
    const std::span<const std::byte> taken = rest_.first(std::min(size, rest_.size()));
    rest_ = rest_.subspan(taken.size());
    return taken;
  }

  std::uint32_t get_count() {
    std::uint32_t count = 0;
    get(count);
    return count;
  }

  void get(bool& value) { value = std::ranges::count(take(1), std::byte{1}) == 1; }
  void get(std::span<const std::byte>& value) { value = take(get_count()); }
  void get(std::string_view& value) {
    const std::span<const std::byte> bytes = take(get_count());
    value = {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }
  void get(std::string& value) {
    std::string_view view;
    get(view);
    value = view;
  }

  template <typename Value>
  void get(Value& value) {
    if constexpr (std::is_arithmetic_v<Value> || std::is_enum_v<Value>) {
      std::ranges::copy(take(sizeof value), reinterpret_cast<std::byte*>(&value));
    } else if constexpr (requires { value.has_value(); }) {
      bool is_present = false;
      get(is_present);
      typename Value::value_type present{};
      if (is_present) {
        get(present);
      }
      value = is_present ? Value(std::move(present)) : Value();
    } else if constexpr (std::ranges::range<Value>) {
      value.clear();
      for (std::uint32_t left = get_count(); left > 0 && !rest_.empty(); --left) {
        std::ranges::range_value_t<Value> element{};
        get(element);
        value.insert(value.end(), std::move(element));
      }
    } else {
      visit_fields(value, *this);
    }
  }

  std::span<const std::byte> rest_;
};

}  // namespace rpcrdma::client
