// A file as one process has it open, with every way of reading and writing it.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "process.hpp"

namespace checker {

using Bytes = std::vector<uint8_t>;

// kDirect and kAsync bypass the page cache, and write only whole blocks.
enum class Way { kBuffered, kMapped, kSendfile, kAppend, kDirect, kAsync };

std::string_view name_of(Way way);

// One of those that the options leave, or else kBuffered.
Way choose_way(Process& process, std::initializer_list<Way> ways);

// Each way's descriptor is opened at its first use. All stay open until close(), as does the
// mapping. A call that fails is reported, unless its name begins with try_.
class OpenFile {
 public:
  OpenFile(Process& process, int flags);
  OpenFile(Process& process, int flags, std::string_view name, int view);
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() { close(); }

  int descriptor(Way way = Way::kBuffered);
  bool try_open(Way way, int extra_flags = 0);
  void close();
  bool try_close();

  // It is short only at the end of the file or, for kMapped, at a SIGBUS.
  Bytes read(Way way, size_t offset, size_t length);
  std::optional<Bytes> try_read(Way way, size_t offset, size_t length);
  // A SIGBUS is a failure with EFAULT. kAppend ignores the offset.
  void write(Way way, size_t offset, std::span<const uint8_t> data);
  bool try_write(Way way, size_t offset, std::span<const uint8_t> data);

  void truncate(size_t size);
  void sync(Way way = Way::kBuffered);
  size_t size_by_fstat();
  size_t size_by_lseek();
  // The descriptor's offset, which an append leaves at the end of what it wrote.
  size_t position(Way way);

 private:
  uint8_t* mapping();
  ssize_t read_some(Way way, size_t offset, std::span<uint8_t> buffer);
  ssize_t write_some(Way way, size_t offset, std::span<uint8_t> data);

  Process& process_;
  int flags_;
  bool is_on_server_;
  std::string path_;
  std::string remark_;  // For the history, if this is not the process's own file and view.
  std::array<int, 3> descriptors_ = {-1, -1, -1};
  uint8_t* mapping_ = nullptr;
};

}  // namespace checker
