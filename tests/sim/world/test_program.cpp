#include "world/test_program.hpp"

#include <algorithm>
#include <cstring>

#include "rpcrdma/xdr.hpp"
#include "world/random.hpp"

namespace rpcrdma::sim {
namespace {

enum Procedures : std::uint8_t { kIdempotent = 1, kNonIdempotent = 2 };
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

TestCall read_test_call(XdrReader& reader) {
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
Call TestCall::to_call() const {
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
          .procedure = run_once ? kNonIdempotent : kIdempotent,
          .arguments = writer.finish(),
          .max_results_size = 12 + xdr_padded(stream_back),
          .max_bulk_size = bulk_back};
}

bool TestCall::is_answered_by(const Message& results) const {
  XdrReader reader(results);
  return reader.get_u32() == id &&
         matches(reader.get_bulk(bulk_back).bytes(), id, Part::bulk_back, bulk_back) &&
         matches(reader.get_opaque(stream_back), id, Part::stream_back, stream_back) &&
         reader.ok() && reader.remaining() == 0;
}

Program TestService::program() {
  Program made{.number = TestCall::kProgram, .version = TestCall::kVersion};
  for (const Procedures number : {kIdempotent, kNonIdempotent}) {
    made.procedures[number] = {[this](Request request) { start(std::move(request)); },
                               number == kNonIdempotent};
  }
  return made;
}

void TestService::start(Request request) {
  XdrReader reader(request.arguments());
  const TestCall test_call = read_test_call(reader);
  if (++runs[test_call.id] > 1 && test_call.run_once) {
    violations.push_back("call " + std::to_string(test_call.id) + " ran twice in one server life");
  }
  if (on_start) {
    on_start(test_call);
  }
  if (test_call.takes == Duration()) {
    finish(test_call, std::move(request));
    return;
  }
  const auto timer = running_.emplace(running_.end(), scheduler_);
  timer->start(test_call.takes, [this, timer, test_call, held = std::move(request)]() mutable {
    running_.erase(timer);
    finish(test_call, std::move(held));
  });
}

// The arguments are checked last of all, when a buffer that was reused too soon has been spoiled.
void TestService::finish(const TestCall& test_call, Request request) {
  XdrReader reader(request.arguments());
  read_test_call(reader);
  const std::uint32_t id = test_call.id;
  if (!matches(reader.get_bulk(test_call.bulk_out).bytes(), id, Part::bulk_out,
               test_call.bulk_out) ||
      !matches(reader.get_opaque(test_call.stream_out), id, Part::stream_out,
               test_call.stream_out) ||
      !reader.ok() || reader.remaining() > 0) {
    violations.push_back("call " + std::to_string(id) + " came with the wrong bytes");
  }
  Buffer bulk = test_call.in_place ? request.bulk_buffer(test_call.bulk_back)
                                   : Buffer::allocate(test_call.bulk_back);
  fill(bulk.bytes(), id, Part::bulk_back);
  XdrWriter writer;
  writer.put_u32(id);
  writer.put_bulk(std::move(bulk));
  writer.put_opaque(bytes_of(id, Part::stream_back, test_call.stream_back).bytes());
  request.reply(writer.finish());
  if (on_answer) {
    on_answer(test_call);
  }
}

}  // namespace rpcrdma::sim
