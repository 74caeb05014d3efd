#pragma once

// Made-up wire values, checked against libtirpc's XDR.

#include <gtest/gtest.h>
#include <rpc/xdr.h>

#include <array>
#include <random>

#include "nfs/v4/attributes.hpp"

namespace rpcrdma::nfs {

using Bytes = std::vector<std::byte>;

inline Bytes flat(const Message& message) {
  Bytes bytes(message.size());
  message.copy_to(bytes);
  return bytes;
}

template <typename Value>
std::optional<Value> decode_bytes(std::span<const std::byte> bytes) {
  const Message message{.stream = Buffer::copy_of(bytes)};
  return decode<Value>(message);
}

/// XDR as libtirpc writes it.
class Oracle {
 public:
  Oracle() {
    xdrmem_create(&stream_, reinterpret_cast<char*>(bytes_.data()), bytes_.size(), XDR_ENCODE);
  }

  Oracle& words(std::initializer_list<std::uint32_t> values) {
    for (std::uint32_t value : values) {
      EXPECT_TRUE(xdr_uint32_t(&stream_, &value));
    }
    return *this;
  }
  Oracle& hyper(std::uint64_t value) {
    EXPECT_TRUE(xdr_uint64_t(&stream_, &value));
    return *this;
  }
  Oracle& opaque(std::string value) {
    char* data = value.data();
    u_int size = value.size();
    EXPECT_TRUE(xdr_bytes(&stream_, &data, &size, size));
    return *this;
  }

  Bytes bytes() { return {bytes_.begin(), bytes_.begin() + xdr_getpos(&stream_)}; }

 private:
  Bytes bytes_ = Bytes(16384);
  XDR stream_{};
};

/// A third walker of the field lists: it makes up each value, and tells the oracle.
class Inventor {
 public:
  explicit Inventor(std::uint64_t seed) : random_(seed) {}

  void operator()(auto&... values) { (invent(values), ...); }

  void text(std::string& value, std::size_t bound) { value = some_bytes(bound); }
  void bulk(Buffer& value, std::size_t bound) {
    const std::string bytes = some_bytes(bound);
    value = Buffer::copy_of(std::as_bytes(std::span(bytes)));
  }
  void array(auto& items, std::size_t /*bound*/) {
    items.resize(random_() % 4);
    oracle.words({static_cast<std::uint32_t>(items.size())});
    for (auto& item : items) {
      invent(item);
    }
  }
  void list(auto& items, std::size_t /*bound*/) {
    while (flag()) {
      invent(items.emplace_back());
    }
  }

  Oracle oracle;

 private:
  template <typename Enum>
  static bool is_allowed(Enum value) {
    if constexpr (ClosedEnum<Enum>) {
      return known(value);
    }
    return true;
  }
  bool flag() {
    const bool value = random_() % 3 != 0;
    oracle.words({value});
    return value;
  }
  std::string some_bytes(std::size_t bound) {
    std::string bytes(std::min<std::size_t>(random_() % 80, bound), '\0');
    std::ranges::generate(bytes, [this] { return static_cast<char>(random_()); });
    oracle.opaque(bytes);
    return bytes;
  }

  void invent(bool& value) { value = flag(); }
  void invent(std::uint32_t& value) { oracle.words({value = random_()}); }
  void invent(std::uint64_t& value) { oracle.hyper(value = random_()); }
  void invent(std::int64_t& value) { oracle.hyper(value = static_cast<std::int64_t>(random_())); }
  void invent(Status& value) {
    constexpr std::array kFailures{Status::stale, Status::denied, Status::offload_no_reqs};
    value = random_() % 4 == 0 ? kFailures.at(random_() % kFailures.size()) : Status::ok;
    oracle.words({static_cast<std::uint32_t>(value)});
  }
  template <std::size_t Capacity>
  void invent(SmallOpaque<Capacity>& value) {
    const std::string bytes = some_bytes(Capacity);
    value = SmallOpaque<Capacity>(std::as_bytes(std::span(bytes)));
  }
  void invent(v4::Bitmap& value) {
    const std::uint32_t number = random_() % 32;
    value.add(static_cast<v4::Attribute>(32 + number));
    oracle.words({2, 0, 1U << number});
  }
  void invent(v4::Fattr& value) {
    oracle.words({2, 1U << 4, 1U << 1, 12});
    (*this)(value.size.emplace(), value.mode.emplace());
  }
  template <typename Value>
  void invent(std::optional<Value>& value) {
    if (flag()) {
      invent(value.emplace());
    }
  }
  template <typename Value>
  void invent(Value& value) {
    if constexpr (std::is_enum_v<Value>) {
      do {
        value = static_cast<Value>(random_() % 8);
      } while (!is_allowed(value));
      oracle.words({static_cast<std::uint32_t>(value)});
    } else {
      Value::fields(value, *this);
    }
  }

  std::mt19937_64 random_;
};

/// Returns the size of the largest stream seen.
template <typename Value>
std::size_t check_codec(std::size_t bulk_items) {
  std::size_t largest = 0;
  std::size_t most_bulk_items = 0;
  for (std::uint64_t seed = 0; seed < 60 && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Inventor inventor(seed);
    Value value{};
    inventor(value);
    const Message message = encode(value);
    const Bytes bytes = inventor.oracle.bytes();
    EXPECT_EQ(flat(message), bytes);
    EXPECT_EQ(encoded_size(value), bytes.size());
    EXPECT_EQ(flat(encode(decode<Value>(message).value())), bytes);
    EXPECT_EQ(flat(encode(decode_bytes<Value>(bytes).value())), bytes);
    for (std::size_t size = 0; seed < 6 && size < bytes.size(); ++size) {
      EXPECT_FALSE(decode_bytes<Value>(std::span(bytes).first(size))) << "cut at " << size;
    }
    largest = std::max(largest, message.stream.size());
    most_bulk_items = std::max(most_bulk_items, message.bulk.size());
  }
  EXPECT_EQ(most_bulk_items, bulk_items);
  return largest;
}

}  // namespace rpcrdma::nfs
