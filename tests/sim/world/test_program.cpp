#include "world/test_program.hpp"

#include <algorithm>
#include <cstring>

#include "rpcrdma/xdr.hpp"
#include "world/random.hpp"

namespace rpcrdma::sim {
namespace {

enum Procedures : std::uint8_t { kRepeatable = 1, kRunOnce = 2 };
enum class Part : std::uint8_t { stream_out, bulk_out, stream_back, bulk_back };

void fill(std::span<std::byte> bytes, std::uint32_t id, Part part) {
  Random random(std::uint64_t{id} << 8 | static_cast<std::uint8_t>(part));
  for (std::size_t offset = 0; offset < bytes.size(); offset += sizeof(std::uint64_t)) {
    const std::uint64_t word = random.next();
    std::memcpy(bytes.data() + offset, &word, std::min(sizeof word, bytes.size() - offset));
  }
}

Buffer bytes_of(std::uint32_t id, Part part, std::size_t size) {
  Buffer buffer = Buffer::allocate(size);
  fill(buffer.bytes(), id, part);
  return buffer;
}

bool matches(std::span<const std::byte> bytes, std::uint32_t id, Part part, std::size_t size) {
  return bytes.size() == size &&
         (size == 0 || std::memcmp(bytes.data(), bytes_of(id, part, size).data(), size) == 0);
}

Errand read_errand(XdrReader& reader) {
  return {.id = reader.get_u32(),
          .stream_out = reader.get_u32(),
          .bulk_out = reader.get_u32(),
          .stream_back = reader.get_u32(),
          .bulk_back = reader.get_u32(),
          .takes = Duration(reader.get_u64()),
          .run_once = reader.get_bool(),
          .in_place = reader.get_bool()};
}

}  // namespace

// Bulk data has more stream after it in both directions, so that a wrong position or padding shows.
Call Errand::to_call() const {
  XdrWriter writer;
  for (const std::uint32_t word : {id, stream_out, bulk_out, stream_back, bulk_back}) {
    writer.put_u32(word);
  }
  writer.put_u64(static_cast<std::uint64_t>(takes.count()));
  writer.put_bool(run_once);
  writer.put_bool(in_place);
  writer.put_bulk(bytes_of(id, Part::bulk_out, bulk_out));
  writer.put_opaque(bytes_of(id, Part::stream_out, stream_out).bytes());
  return {.program = kProgram,
          .version = kVersion,
          .procedure = run_once ? kRunOnce : kRepeatable,
          .arguments = writer.finish(),
          .max_results_size = 12 + xdr_padded(stream_back),
          .max_bulk_size = bulk_back};
}

bool Errand::is_answered_by(const Message& results) const {
  XdrReader reader(results);
  return reader.get_u32() == id &&
         matches(reader.get_bulk(bulk_back).bytes(), id, Part::bulk_back, bulk_back) &&
         matches(reader.get_opaque(stream_back), id, Part::stream_back, stream_back) &&
         reader.ok() && reader.remaining() == 0;
}

Program ErrandService::program() {
  Program made{.number = Errand::kProgram, .version = Errand::kVersion};
  for (const Procedures number : {kRepeatable, kRunOnce}) {
    made.procedures[number] = {[this](Request request) { start(std::move(request)); },
                               number == kRunOnce};
  }
  return made;
}

void ErrandService::start(Request request) {
  XdrReader reader(request.arguments());
  const Errand errand = read_errand(reader);
  if (++runs[errand.id] > 1 && errand.run_once) {
    complaints.push_back("errand " + std::to_string(errand.id) + " ran twice in one server life");
  }
  if (on_start) {
    on_start(errand);
  }
  if (errand.takes == Duration()) {
    finish(errand, std::move(request));
    return;
  }
  const auto timer = running_.emplace(running_.end(), scheduler_);
  timer->start(errand.takes, [this, timer, errand, held = std::move(request)]() mutable {
    running_.erase(timer);
    finish(errand, std::move(held));
  });
}

// The arguments are checked last of all, when a buffer that was reused too soon has been spoiled.
void ErrandService::finish(const Errand& errand, Request request) {
  XdrReader reader(request.arguments());
  read_errand(reader);
  const std::uint32_t id = errand.id;
  if (!matches(reader.get_bulk(errand.bulk_out).bytes(), id, Part::bulk_out, errand.bulk_out) ||
      !matches(reader.get_opaque(errand.stream_out), id, Part::stream_out, errand.stream_out) ||
      !reader.ok() || reader.remaining() > 0) {
    complaints.push_back("errand " + std::to_string(id) + " came with the wrong bytes");
  }
  Buffer bulk =
      errand.in_place ? request.bulk_buffer(errand.bulk_back) : Buffer::allocate(errand.bulk_back);
  fill(bulk.bytes(), id, Part::bulk_back);
  XdrWriter writer;
  writer.put_u32(id);
  writer.put_bulk(std::move(bulk));
  writer.put_opaque(bytes_of(id, Part::stream_back, errand.stream_back).bytes());
  request.reply(writer.finish());
  if (on_answer) {
    on_answer(errand);
  }
}

}  // namespace rpcrdma::sim
