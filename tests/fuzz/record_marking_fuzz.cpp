// A TCP stream, cut up anyhow, must give the records that a plain reading of RFC 5531 §11 gives.

#include <algorithm>

#include "fuzz/rig/fuzz.hpp"
#include "lib/transport/tcp/record_reader.hpp"

namespace rpcrdma::fuzz {
namespace {

using transport::Record;

constexpr std::uint32_t kLast = 0x8000'0000;
constexpr std::size_t kCuts = 4;

struct PlainRecord {
  std::string bytes;
  bool is_oversized = false;

  bool operator==(const PlainRecord&) const = default;
};

std::vector<PlainRecord> read_plainly(Bytes stream, std::size_t limit) {
  std::vector<PlainRecord> records;
  std::string bytes;
  std::size_t promised = 0;
  bool is_reported = false;
  while (stream.size() >= 4) {
    Input fragment(stream);
    const std::uint32_t mark = fragment.u32();
    promised += mark & ~kLast;
    bytes += text_of(fragment.bytes(mark & ~kLast));
    stream = fragment.rest();
    if (promised > limit && bytes.size() >= Record::kHeadSize && !is_reported) {
      records.push_back({bytes.substr(0, Record::kHeadSize), true});
      is_reported = true;
    }
    if ((mark & kLast) != 0 && bytes.size() == promised) {
      if (!is_reported) {
        records.push_back({bytes});
      }
      bytes.clear();
      promised = 0;
      is_reported = false;
    }
  }
  return records;
}

/// An odd cut is read into place first, as the channel does when it can.
std::vector<PlainRecord> read_in_cuts(Input stream, std::size_t limit, Bytes cuts) {
  transport::RecordReader reader(limit);
  transport::Records records;
  for (std::size_t turn = 0; !stream.empty(); ++turn) {
    const auto cut = std::to_integer<std::size_t>(cuts[turn % cuts.size()]);
    Input arrived(stream.bytes(1 + cut / 2));
    const std::span<std::byte> room = reader.room();
    require(room.size() <= limit, "the reader holds no more than its limit");
    const Bytes in_place = arrived.bytes(cut % 2 == 1 ? room.size() : 0);
    std::ranges::copy(in_place, room.begin());
    reader.consume(in_place.size(), arrived.rest(), records);
  }
  std::vector<PlainRecord> plain;
  plain.reserve(records.size());
  for (const Record& record : records) {
    plain.push_back({std::string(text_of(record.bytes.bytes())), record.is_oversized});
  }
  return plain;
}

}  // namespace

std::vector<Seed> make_seeds() {
  const Bytes text = bytes_of("0123456789abcdef");
  std::vector<Seed> seeds;
  for (const std::uint32_t cuts : {0x00000000U, 0x03FF0810U}) {
    for (const unsigned limit : {0U, 12U, 200U}) {
      Seed& seed = seeds.emplace_back().u8(limit).u32(cuts);
      seed.bytes(transport::mark_whole_record(text.size())).bytes(text);
      seed.u32(text.size()).bytes(text).u32(0).u32(kLast | 3).bytes(text.first(3)).u32(kLast);
    }
  }
  return seeds;
}

void run(Input input) {
  const std::size_t limit = Record::kHeadSize + input.u8();
  const Bytes cuts = input.bytes(kCuts);
  const Bytes stream = input.rest();
  require(read_in_cuts(Input(stream), limit, cuts) == read_plainly(stream, limit),
          "the records are those of a plain reading");
}

}  // namespace rpcrdma::fuzz
