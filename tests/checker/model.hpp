// Changes a file and its model together, and compares the two. The caller must be the only process
// that may change the bytes in question.
#pragma once

#include "open_file.hpp"

namespace checker {

// The bytes of one write, with a stamp of their own unless one is given.
Bytes make_data(SharedFile& file, size_t offset, size_t length, uint8_t stamp = 0);

void add_to_model(SharedFile& file, size_t offset, const Bytes& data);
void resize_model(SharedFile& file, size_t size);
void write_and_model(Process& process, OpenFile& file, IoMethod method, size_t offset,
                     size_t length);

void expect_size(Process& process, Promise promise, size_t expected, size_t got);
void expect_bytes(Process& process, Promise promise, size_t offset,
                  std::span<const uint8_t> expected, const Bytes& got,
                  IoMethod method = IoMethod::kBuffered);
void expect_range(Process& process, Promise promise, OpenFile& file, IoMethod method, size_t offset,
                  size_t length);
// The file must also end where the model does.
void expect_whole(Process& process, Promise promise, OpenFile& file, IoMethod method);
// Checks either the size or the bytes, by one I/O method that uses the page cache. It makes only
// one check, since that would refresh the cache for a second.
void expect_by_any_method(Process& process, Promise promise, OpenFile& file);

// Reads what the server has, past every cache.
Bytes read_from_server(Process& process, size_t offset, size_t length);
void expect_on_server(Process& process, size_t offset, size_t length);
void expect_whole_on_server(Process& process);

// A few writes, appends and truncations through the page cache, some of them read back.
void change_cached(Process& process, OpenFile& file);
// A few direct writes, some of them read back directly. No file system promises that they agree
// with pages that are cached at the same time, so a turn makes only one of the two kinds of change.
void change_directly(Process& process, OpenFile& file);
bool choose_direct(Process& process);

}  // namespace checker
