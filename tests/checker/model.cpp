#include "model.hpp"

#include <fcntl.h>

#include <algorithm>

namespace checker {
namespace {

std::string describe_byte(const SharedFile& file, size_t offset, uint8_t byte) {
  const uint8_t stamp = SharedFile::stamp_of(byte);
  if (byte == 0) {
    return "zero";
  }
  if (stamp == 0 || byte != file.byte_at(offset, stamp)) {
    return fmt::format("{:#04x}, which nobody wrote there", byte);
  }
  return fmt::format("stamp {}", stamp);
}

std::span<const uint8_t> model_range(const SharedFile& file, size_t offset, size_t length) {
  return std::span(file.bytes).subspan(offset, length);
}

// Small lengths are as likely as large ones, since most faults are at the edges of pages.
size_t choose_length(Process& process, size_t most) {
  return 1 + process.below(std::min(most, process.pick<size_t>({16, 5000, 70000})));
}

void truncate_somewhere(Process& process, OpenFile& file) {
  const size_t size = process.pick<size_t>(
      {0, process.below(kBlock), process.below(16) * kBlock, process.below(kCapacity / 2)});
  // Linux's client leaves out a truncation to the size that it has cached, however old that is.
  expect_size(process, kOwnWrites, process.file().size, file.size_by_lseek());
  file.truncate(size);
  resize_model(process.file(), size);
}

void change_once(Process& process, OpenFile& file) {
  const size_t size = process.file().size;
  IoMethod method = choose_method(
      process, {IoMethod::kBuffered, IoMethod::kBuffered, IoMethod::kMapped, IoMethod::kAppend});
  // A store on the server need not change the file's times, and then no client can know of it.
  if (method == IoMethod::kMapped && (size == 0 || process.on_server())) {
    method = IoMethod::kBuffered;
  }
  if (size == kCapacity || process.one_in(4)) {
    truncate_somewhere(process, file);
  } else if (method == IoMethod::kMapped) {
    const size_t offset = process.below(size);
    write_and_model(process, file, method, offset, choose_length(process, size - offset));
  } else if (method == IoMethod::kAppend) {
    write_and_model(process, file, method, size, choose_length(process, kCapacity - size));
    expect_size(process, kAppendsLand, process.file().size, file.position(method));
  } else {
    const size_t offset = process.below(std::min(size + 2 * kBlock, kCapacity));
    write_and_model(process, file, method, offset, choose_length(process, kCapacity - offset));
  }
}

}  // namespace

Bytes make_data(SharedFile& file, size_t offset, size_t length, uint8_t stamp) {
  stamp = stamp != 0 ? stamp : file.next_stamp();
  Bytes data(length);
  for (size_t i = 0; i < length; i++) {
    data[i] = file.byte_at(offset + i, stamp);
  }
  return data;
}

void resize_model(SharedFile& file, size_t size) {
  if (size > file.size) {
    std::fill(file.bytes.begin() + file.size, file.bytes.begin() + size, 0);
  }
  file.size = size;
}

void add_to_model(SharedFile& file, size_t offset, const Bytes& data) {
  if (offset + data.size() > file.size) {
    resize_model(file, offset + data.size());
  }
  std::ranges::copy(data, file.bytes.begin() + offset);
}

void write_and_model(Process& process, OpenFile& file, IoMethod method, size_t offset,
                     size_t length) {
  const Bytes data = make_data(process.file(), offset, length);
  file.write(method, offset, data);
  add_to_model(process.file(), offset, data);
}

void expect_size(Process& process, Promise promise, size_t expected, size_t got) {
  if (got != expected) {
    process.fail(promise, fmt::format("expected the file to end at {}, got {}", expected, got));
  }
  process.count(promise);
}

void expect_bytes(Process& process, Promise promise, size_t offset,
                  std::span<const uint8_t> expected, const Bytes& got, IoMethod method) {
  const auto [wanted, found] = std::ranges::mismatch(expected, got);
  const size_t at = offset + (found - got.begin());
  if (wanted != expected.end() && found != got.end()) {
    size_t wrong = 0;
    size_t last = 0;
    for (size_t i = 0; i < std::min(expected.size(), got.size()); i++) {
      if (expected[i] != got[i]) {
        wrong++;
        last = offset + i;
      }
    }
    process.fail(promise,
                 fmt::format("at offset {} expected {}, got {}; {} bytes differ, the last at {}",
                             at, describe_byte(process.file(), at, *wanted),
                             describe_byte(process.file(), at, *found), wrong, last));
  }
  if (method == IoMethod::kMapped && got.size() < expected.size()) {
    process.fail(promise, fmt::format("at offset {} expected data up to {}, got SIGBUS", at,
                                      offset + expected.size()));
  }
  expect_size(process, promise, offset + expected.size(), offset + got.size());
}

void expect_range(Process& process, Promise promise, OpenFile& file, IoMethod method, size_t offset,
                  size_t length) {
  expect_bytes(process, promise, offset, model_range(process.file(), offset, length),
               file.read(method, offset, length), method);
}

void expect_whole(Process& process, Promise promise, OpenFile& file, IoMethod method) {
  const size_t size = process.file().size;
  const size_t beyond = method == IoMethod::kMapped ? 0 : kBlock;
  expect_bytes(process, promise, 0, model_range(process.file(), 0, size),
               file.read(method, 0, size + beyond), method);
}

void expect_by_any_method(Process& process, Promise promise, OpenFile& file) {
  if (process.one_in(4)) {
    expect_size(process, promise, process.file().size,
                process.one_in(2) ? file.size_by_fstat() : file.size_by_lseek());
  } else {
    expect_whole(
        process, promise, file,
        choose_method(process, {IoMethod::kBuffered, IoMethod::kMapped, IoMethod::kSendfile}));
  }
}

Bytes read_from_server(Process& process, size_t offset, size_t length) {
  OpenFile other(process, O_RDONLY, process.file().name.data(), process.other_view());
  return other.read(IoMethod::kDirect, offset, length);
}

void expect_on_server(Process& process, size_t offset, size_t length) {
  expect_bytes(process, kSyncedStays, offset, model_range(process.file(), offset, length),
               read_from_server(process, offset, length));
}

void expect_whole_on_server(Process& process) {
  const size_t size = process.file().size;
  expect_bytes(process, kSyncedStays, 0, model_range(process.file(), 0, size),
               read_from_server(process, 0, size + kBlock));
}

void change_cached(Process& process, OpenFile& file) {
  for (size_t left = 1 + process.below(3); left > 0; left--) {
    change_once(process, file);
    if (process.one_in(2)) {
      expect_by_any_method(process, kOwnWrites, file);
    }
  }
}

void change_directly(Process& process, OpenFile& file) {
  constexpr size_t kBlocks = kCapacity / kBlock;
  for (size_t left = 1 + process.below(2); left > 0; left--) {
    const size_t end = std::min(process.file().size / kBlock + 1, kBlocks - 1);
    const size_t first = process.one_in(2) ? end : process.below(end);
    const size_t count = 1 + process.below(std::min<size_t>(8, kBlocks - first));
    write_and_model(process, file, choose_method(process, {IoMethod::kDirect, IoMethod::kAsync}),
                    first * kBlock, count * kBlock);
    if (process.one_in(2)) {
      expect_whole(process, kOwnWrites, file,
                   choose_method(process, {IoMethod::kDirect, IoMethod::kAsync}));
    }
  }
}

bool choose_direct(Process& process) {
  return !process.options().avoids("direct") && process.one_in(4);
}

}  // namespace checker
