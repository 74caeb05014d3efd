// Buffers, messages and XDR. libtirpc is the independent judge of the encoding.

#include "rpcrdma/xdr.hpp"

#include <gtest/gtest.h>
#include <rpc/xdr.h>

#include <algorithm>
#include <random>
#include <thread>

#include "lib/base/pieces.hpp"
#include "testing/flatten.hpp"
#include "testing/helpers.hpp"

namespace rpcrdma {
namespace {

using test::patterned;
using test::same_bytes;

constexpr std::uint64_t kSeeds = 300;
constexpr std::size_t kMaxItemSize = 700;

enum class Kind : std::uint8_t { u32, u64, boolean, fixed, opaque, string, bulk };

struct Item {
  Kind kind;
  std::uint64_t number;
  Buffer bytes;

  std::string text() const { return std::string(bytes.size(), static_cast<char>(number | 1)); }
};

std::vector<Item> random_items(std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<Item> items;
  for (std::size_t count = 1 + random() % 12; count > 0; --count) {
    const std::size_t size = random() % (random() % 4 == 0 ? kMaxItemSize : 9);
    items.push_back({static_cast<Kind>(random() % 7), random(), patterned(size, random())});
  }
  return items;
}

// clang-format off
Message encode(const std::vector<Item>& items) {
  XdrWriter writer;
  for (const Item& item : items) {
    switch (item.kind) {
      case Kind::u32: writer.put_u32(static_cast<std::uint32_t>(item.number)); break;
      case Kind::u64: writer.put_u64(item.number); break;
      case Kind::boolean: writer.put_bool(item.number % 2 == 1); break;
      case Kind::fixed: writer.put_fixed(item.bytes.bytes()); break;
      case Kind::opaque: writer.put_opaque(item.bytes.bytes()); break;
      case Kind::string: writer.put_string(item.text()); break;
      case Kind::bulk: writer.put_bulk(item.bytes.share()); break;
    }
  }
  return writer.finish();
}

bool put_with_libtirpc(XDR* xdr, const Item& item) {
  std::uint64_t wide = item.number;
  auto narrow = static_cast<std::uint32_t>(wide);
  auto flag = static_cast<bool_t>(wide % 2);
  auto size = static_cast<u_int>(item.bytes.size());
  auto* bytes = reinterpret_cast<char*>(item.bytes.data());
  std::string text = item.text();
  char* characters = text.data();
  switch (item.kind) {
    case Kind::u32: return xdr_uint32_t(xdr, &narrow) != 0;
    case Kind::u64: return xdr_uint64_t(xdr, &wide) != 0;
    case Kind::boolean: return xdr_bool(xdr, &flag) != 0;
    case Kind::fixed: return xdr_opaque(xdr, bytes, size) != 0;
    case Kind::string: return xdr_string(xdr, &characters, size) != 0;
    default: return xdr_bytes(xdr, &bytes, &size, size) != 0;
  }
}

bool reads_as(XdrReader& reader, const Item& item) {
  const auto bytes = item.bytes.bytes();
  switch (item.kind) {
    case Kind::u32: return reader.get_u32() == static_cast<std::uint32_t>(item.number);
    case Kind::u64: return reader.get_u64() == item.number;
    case Kind::boolean: return reader.get_bool() == (item.number % 2 == 1);
    case Kind::fixed: return same_bytes(reader.get_fixed(bytes.size()), bytes);
    case Kind::opaque: return same_bytes(reader.get_opaque(bytes.size()), bytes);
    case Kind::string: return reader.get_string(bytes.size()) == item.text();
    default: return same_bytes(reader.get_bulk(bytes.size()).bytes(), bytes);
  }
}
// clang-format on

Buffer encode_with_libtirpc(const std::vector<Item>& items) {
  const Buffer room = Buffer::allocate(items.size() * (kMaxItemSize + 8));
  XDR xdr{};
  xdrmem_create(&xdr, reinterpret_cast<char*>(room.data()), room.size(), XDR_ENCODE);
  for (const Item& item : items) {
    EXPECT_TRUE(put_with_libtirpc(&xdr, item));
  }
  return room.slice(0, xdr_getpos(&xdr));
}

bool decodes_as(const Message& message, const std::vector<Item>& items) {
  XdrReader reader(message);
  return std::ranges::all_of(items, [&](const Item& item) { return reads_as(reader, item); }) &&
         reader.ok() && reader.remaining() == 0;
}

/// A word, a bulk item of five bytes, and another word.
Message bulk_between_words() {
  XdrWriter writer;
  writer.put_u32(1);
  writer.put_bulk(patterned(5, 0));
  writer.put_u32(2);
  return writer.finish();
}

bool is_bulk_between_words(const Message& message) {
  XdrReader reader(message);
  return reader.get_u32() == 1 && same_bytes(reader.get_bulk(8).bytes(), patterned(5, 0).bytes()) &&
         reader.get_u32() == 2 && reader.ok();
}

TEST(Xdr, AgreesWithLibtirpcInBothDirections) {
  for (std::uint64_t seed = 0; seed < kSeeds; ++seed) {
    const std::vector<Item> items = random_items(seed);
    const Message ours = encode(items);
    const Message theirs{.stream = encode_with_libtirpc(items)};
    ASSERT_TRUE(same_bytes(flatten(ours).stream.bytes(), theirs.stream.bytes())) << "seed " << seed;
    ASSERT_TRUE(decodes_as(theirs, items)) << "seed " << seed;
    ASSERT_TRUE(decodes_as(ours, items)) << "seed " << seed;
  }
}

TEST(Xdr, EveryTruncationFails) {
  for (std::uint64_t seed = 0; seed < kSeeds / 10; ++seed) {
    const std::vector<Item> items = random_items(seed);
    const Buffer whole = encode_with_libtirpc(items);
    for (std::size_t size = 0; size < whole.size(); ++size) {
      // A copy, so that a sanitizer sees any read past the end.
      const Message cut{.stream = Buffer::copy_of(whole.bytes().first(size))};
      XdrReader reader(cut);
      for (const Item& item : items) {
        reads_as(reader, item);
      }
      ASSERT_FALSE(reader.ok()) << "seed " << seed << ", size " << size;
    }
  }
}

TEST(Xdr, ALengthBeyondTheLimitOrTheMessageFailsForGood) {
  for (const auto& [length, limit] : {std::pair<std::uint32_t, std::size_t>{4, 3},
                                      {5, 100},
                                      {0xfffffffd, SIZE_MAX},
                                      {0xffffffff, SIZE_MAX}}) {
    XdrWriter writer;
    writer.put_u32(length);
    writer.put_u32(7);
    const Message message = writer.finish();
    XdrReader opaque(message);
    XdrReader bulk(message);
    EXPECT_TRUE(opaque.get_opaque(limit).empty() && bulk.get_bulk(limit).empty()) << length;
    EXPECT_FALSE(opaque.ok() || bulk.ok()) << length;
    EXPECT_EQ(opaque.get_u32(), 0U);
  }
}

TEST(Xdr, ASizeThatWrapsWhenPaddedFails) {
  const Buffer bytes = patterned(8, 0);
  XdrReader reader(bytes.bytes());
  EXPECT_TRUE(reader.get_fixed(SIZE_MAX - 1).empty());
  EXPECT_FALSE(reader.ok());
}

TEST(Xdr, ABooleanIsZeroOrOne) {
  XdrWriter writer;
  writer.put_u32(2);
  const Message message = writer.finish();
  XdrReader reader(message);
  EXPECT_FALSE(reader.get_bool());
  EXPECT_FALSE(reader.ok());
}

TEST(Bulk, IsNeverCopied) {
  const Buffer data = patterned(4097, 1);
  XdrWriter writer;
  writer.put_bulk(data.share());
  const Message message = writer.finish();
  EXPECT_EQ(writer.size(), 0U);
  EXPECT_EQ(XdrReader(message).get_bulk(data.size()).data(), data.data());
  const Message flat = flatten(message);
  EXPECT_EQ(XdrReader(flat).get_bulk(data.size()).data(), flat.stream.data() + 4);
}

TEST(Bulk, MayArriveWithNoPositionOrWithItsPadding) {
  Message message = bulk_between_words();
  message.bulk[0].position.reset();
  EXPECT_TRUE(is_bulk_between_words(message));
  message.bulk[0].data = patterned(8, 0);
  EXPECT_TRUE(is_bulk_between_words(message));
}

TEST(Bulk, OfTheWrongSizeOrPlaceFails) {
  for (const std::size_t size : {0, 4, 6, 12}) {
    Message message = bulk_between_words();
    message.bulk[0].data = patterned(size, 0);
    EXPECT_FALSE(is_bulk_between_words(message)) << "size " << size;
  }
  for (const std::size_t position : {0, 4, 7, 12, 400}) {
    Message message = bulk_between_words();
    message.bulk[0].position = position;
    EXPECT_FALSE(is_bulk_between_words(message)) << "position " << position;
  }
}

TEST(Message, AHeaderComesAndGoesWithoutDisturbingBulkItems) {
  const Buffer header = patterned(24, 9);
  for (std::uint64_t seed = 0; seed < kSeeds; ++seed) {
    const std::vector<Item> items = random_items(seed);
    const Message body = encode(items);
    Message whole = prepend(header.bytes(), body);
    const Buffer flat = flatten(whole).stream;
    ASSERT_TRUE(same_bytes(flat.bytes().first(24), header.bytes())) << "seed " << seed;
    ASSERT_TRUE(decodes_as({.stream = flat.slice(24, SIZE_MAX)}, items)) << "seed " << seed;
    drop_front(whole, 24);
    ASSERT_TRUE(decodes_as(whole, items)) << "seed " << seed;
  }
}

TEST(Message, CopiesAsMuchOfItsStartAsFits) {
  const Message message = bulk_between_words();
  const Buffer flat = flatten(message).stream;
  ASSERT_EQ(flat.size(), 20U);
  for (std::size_t room = 0; room < 24; ++room) {
    const Buffer start = Buffer::allocate(room);
    const std::size_t copied = message.copy_to(start.bytes());
    ASSERT_EQ(copied, std::min(room, flat.size()));
    EXPECT_TRUE(same_bytes(start.bytes().first(copied), flat.bytes().first(copied)));
  }
}

TEST(Buffer, ASliceIsCutDownToWhatThereIs) {
  const Buffer buffer = patterned(10, 0);
  EXPECT_EQ(buffer.slice(4, SIZE_MAX).size(), 6U);
  EXPECT_EQ(buffer.slice(4, 3).slice(1, 9).data(), buffer.data() + 5);
  EXPECT_EQ(buffer.slice(4, 3).slice(1, 9).size(), 2U);
  EXPECT_TRUE(buffer.slice(10, 1).empty());
  EXPECT_TRUE(buffer.slice(SIZE_MAX, 2).empty());
  EXPECT_TRUE(Buffer().share().empty());
}

TEST(Buffer, SharesOutliveTheOriginalOnAnyThread) {
  Buffer original = patterned(4096, 3);
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int count = 0; count < 4; ++count) {
    threads.emplace_back([share = original.share()]() mutable {
      for (int turn = 0; turn < 10000; ++turn) {
        share = share.share();
      }
      EXPECT_TRUE(same_bytes(share.bytes(), patterned(4096, 3).bytes()));
    });
  }
  original = Buffer();
}

}  // namespace
}  // namespace rpcrdma
