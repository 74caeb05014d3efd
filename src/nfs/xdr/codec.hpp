#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "rpcrdma/xdr.hpp"

/// This directory holds what the wire types of all NFS versions share: the XDR codec, the status
/// codes and the base of a procedure's type. It keeps no state, runs on any thread, and uses only
/// the library's public interface.
///
/// Each wire structure lists its fields once, and an Encoder or a Decoder walks that list:
///
///     static void fields(auto& self, auto& wire) {
///       wire(self.status);
///       if (self.status == Status::ok) {
///         wire.text(self.name, kMaxName);
///       }
///     }
///
/// A union is an `if` on a field that came earlier. Whatever has a length states its bound.
namespace rpcrdma::nfs {

/// An opaque of at most `Capacity` bytes, held without allocating.
template <std::size_t Capacity>
class SmallOpaque {
 public:
  static constexpr std::size_t kCapacity = Capacity;

  SmallOpaque() = default;

  /// Takes the first `Capacity` bytes.
  explicit SmallOpaque(std::span<const std::byte> bytes) noexcept
      : size_(static_cast<std::uint32_t>(std::min(bytes.size(), Capacity))) {
    std::copy_n(bytes.data(), size_, bytes_.data());
  }

  std::span<const std::byte> bytes() const noexcept { return {bytes_.data(), size_}; }
  bool operator==(const SmallOpaque&) const = default;

 private:
  std::uint32_t size_ = 0;
  std::array<std::byte, Capacity> bytes_{};
};

/// No arguments, or no results.
struct Void {
  static void fields(auto& /*self*/, auto& /*wire*/) {}
};

/// An enumeration that has a function `known(value)`. The Decoder refuses any other value.
template <typename Enum>
concept ClosedEnum = requires(Enum value) { known(value); };

/// A string where a structure is needed, as in an array.
template <std::size_t Bound>
struct Text {
  std::string text;

  static void fields(auto& self, auto& wire) { wire.text(self.text, Bound); }
};

/// Stands in for an XdrWriter, and only adds up what it is given, bulk items included.
struct ByteCounter {
  void put_bool(bool /*value*/) noexcept { size += 4; }
  void put_u32(std::uint32_t /*value*/) noexcept { size += 4; }
  void put_u64(std::uint64_t /*value*/) noexcept { size += 8; }
  void put_opaque(std::span<const std::byte> bytes) noexcept { put_counted(bytes.size()); }
  void put_string(std::string_view text) noexcept { put_counted(text.size()); }
  void put_bulk(const Buffer& data) noexcept { put_counted(data.size()); }
  void put_counted(std::size_t length) noexcept { size += 4 + xdr_padded(length); }

  std::size_t size = 0;
};

template <typename Writer>
class BasicEncoder {
 public:
  explicit BasicEncoder(Writer& writer) noexcept : writer_(writer) {}

  void operator()(const auto&... values) { (put(values), ...); }

  void text(const std::string& value, std::size_t /*bound*/) { writer_.put_string(value); }
  void bulk(const Buffer& value, std::size_t /*bound*/) { writer_.put_bulk(value.share()); }

  /// A counted array.
  template <typename Item>
  void array(const std::vector<Item>& items, std::size_t /*bound*/) {
    put(static_cast<std::uint32_t>(items.size()));
    for (const Item& item : items) {
      put(item);
    }
  }

  /// A linked list, in which each item follows a flag.
  template <typename Item>
  void list(const std::vector<Item>& items, std::size_t /*bound*/) {
    for (const Item& item : items) {
      (*this)(true, item);
    }
    put(false);
  }

 private:
  void put(bool value) { writer_.put_bool(value); }
  void put(std::uint32_t value) { writer_.put_u32(value); }
  void put(std::uint64_t value) { writer_.put_u64(value); }
  void put(std::int64_t value) { writer_.put_u64(static_cast<std::uint64_t>(value)); }

  template <std::size_t Capacity>
  void put(const SmallOpaque<Capacity>& value) {
    writer_.put_opaque(value.bytes());
  }

  template <typename Value>
  void put(const std::optional<Value>& value) {
    put(value.has_value());
    if (value) {
      put(*value);
    }
  }

  template <typename Value>
  void put(const Value& value) {
    if constexpr (std::is_enum_v<Value>) {
      put(static_cast<std::uint32_t>(value));
    } else {
      Value::fields(value, *this);
    }
  }

  Writer& writer_;
};

using Encoder = BasicEncoder<XdrWriter>;
using Sizer = BasicEncoder<ByteCounter>;

/// Allocates only for items whose bytes it has already seen.
class Decoder {
 public:
  explicit Decoder(XdrReader& reader) noexcept : reader_(reader) {}

  void operator()(auto&... values) { (get(values), ...); }

  /// For a structure that a list of fields cannot describe.
  XdrReader& reader() noexcept { return reader_; }

  void text(std::string& value, std::size_t bound) { value = reader_.get_string(bound); }
  void bulk(Buffer& value, std::size_t bound) { value = reader_.get_bulk(bound); }

  template <typename Item>
  void array(std::vector<Item>& items, std::size_t bound) {
    const std::size_t count = reader_.get_u32();
    while (reader_.ok() && items.size() < count) {
      append(items, bound);
    }
  }

  template <typename Item>
  void list(std::vector<Item>& items, std::size_t bound) {
    while (reader_.get_bool()) {
      append(items, bound);
    }
  }

 private:
  template <typename Item>
  void append(std::vector<Item>& items, std::size_t bound) {
    if (items.size() < bound) {
      get(items.emplace_back());
    } else {
      reader_.fail();
    }
  }

  void get(bool& value) { value = reader_.get_bool(); }
  void get(std::uint32_t& value) { value = reader_.get_u32(); }
  void get(std::uint64_t& value) { value = reader_.get_u64(); }
  void get(std::int64_t& value) { value = static_cast<std::int64_t>(reader_.get_u64()); }

  template <std::size_t Capacity>
  void get(SmallOpaque<Capacity>& value) {
    value = SmallOpaque<Capacity>(reader_.get_opaque(Capacity));
  }

  template <typename Value>
  void get(std::optional<Value>& value) {
    if (reader_.get_bool()) {
      get(value.emplace());
    }
  }

  template <typename Value>
  void get(Value& value) {
    if constexpr (std::is_enum_v<Value>) {
      value = static_cast<Value>(reader_.get_u32());
      if constexpr (ClosedEnum<Value>) {
        if (!known(value)) {
          reader_.fail();
        }
      }
    } else {
      Value::fields(value, *this);
    }
  }

  XdrReader& reader_;
};

template <typename Value>
Message encode(const Value& value) {
  XdrWriter writer;
  Encoder{writer}(value);
  return writer.finish();
}

/// As plain XDR, with any bulk item in place.
template <typename Value>
std::size_t encoded_size(const Value& value) {
  ByteCounter counter;
  Sizer{counter}(value);
  return counter.size;
}

/// None if the bytes are short, over a bound or meaningless. Bytes left over are ignored.
template <typename Value>
std::optional<Value> decode(XdrReader& reader) {
  std::optional<Value> value(std::in_place);
  Decoder{reader}(*value);
  if (!reader.ok()) {
    value.reset();
  }
  return value;
}

template <typename Value>
std::optional<Value> decode(const Message& message) {
  XdrReader reader(message);
  return decode<Value>(reader);
}

}  // namespace rpcrdma::nfs
