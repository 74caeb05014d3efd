// A file as one process has it open, with every method of reading and writing it.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "process.hpp"

namespace checker {

using Bytes = std::vector<uint8_t>;

// kDirect and kAsync bypass the page cache, and write only whole blocks.
enum class IoMethod { kBuffered, kMapped, kSendfile, kAppend, kDirect, kAsync };

std::string_view name_of(IoMethod method);

// Picks one of the methods that --avoid has not excluded, or else kBuffered.
IoMethod choose_method(Process& process, std::initializer_list<IoMethod> methods);

// Each method's descriptor is opened at its first use. All stay open until close(), as does the
// mapping. A failed call is reported as a fault, unless the function's name begins with try_.
class OpenFile {
 public:
  OpenFile(Process& process, int flags);
  OpenFile(Process& process, int flags, std::string_view name, int view);
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() { close(); }

  int descriptor(IoMethod method = IoMethod::kBuffered);
  bool try_open(IoMethod method, int extra_flags = 0);
  void close();
  bool try_close();

  // The result is short only at the end of the file or, for kMapped, at a SIGBUS.
  Bytes read(IoMethod method, size_t offset, size_t length);
  std::optional<Bytes> try_read(IoMethod method, size_t offset, size_t length);
  // A SIGBUS is a failure with EFAULT. kAppend ignores the offset.
  void write(IoMethod method, size_t offset, std::span<const uint8_t> data);
  bool try_write(IoMethod method, size_t offset, std::span<const uint8_t> data);

  void truncate(size_t size);
  void sync(IoMethod method = IoMethod::kBuffered);
  size_t size_by_fstat();
  size_t size_by_lseek();
  // The descriptor's offset, which an append leaves at the end of what it wrote.
  size_t position(IoMethod method);

 private:
  uint8_t* mapping();
  ssize_t read_some(IoMethod method, size_t offset, std::span<uint8_t> buffer);
  ssize_t write_some(IoMethod method, size_t offset, std::span<uint8_t> data);

  Process& process_;
  int flags_;
  bool is_on_server_;
  std::string path_;
  std::string remark_;  // For the history, if this is not the process's own file and view.
  std::array<int, 3> descriptors_ = {-1, -1, -1};
  uint8_t* mapping_ = nullptr;
};

}  // namespace checker
