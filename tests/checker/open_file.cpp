#include "open_file.hpp"

#include <fcntl.h>
#include <linux/aio_abi.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csetjmp>
#include <csignal>
#include <cstring>
#include <utility>

namespace checker {
namespace {

// The buffer is aligned for direct I/O, and is large enough to show that a file is too long.
alignas(kBlock) std::array<uint8_t, kCapacity + 2 * kBlock> transfer_buffer;

sigjmp_buf after_sigbus;

bool is_direct(IoMethod method) {
  return method == IoMethod::kDirect || method == IoMethod::kAsync;
}

size_t slot_of(IoMethod method) {
  return is_direct(method) ? 1 : method == IoMethod::kAppend ? 2 : 0;
}

// Returns false if the mapping gave SIGBUS.
bool copy_mapped(uint8_t* to, const uint8_t* from, size_t length) {
  [[maybe_unused]] static const auto kOldHandler =
      std::signal(SIGBUS, [](int) { siglongjmp(after_sigbus, 1); });
  if (sigsetjmp(after_sigbus, 1) != 0) {
    return false;
  }
  std::memcpy(to, from, length);
  return true;
}

// A handled signal interrupts sendfile on any file system, so it is called again.
ssize_t read_by_sendfile(int descriptor, size_t offset, std::span<uint8_t> buffer) {
  static const int kSink = memfd_create("sink", 0);
  auto from = static_cast<off_t>(offset);
  lseek(kSink, 0, SEEK_SET);
  const ssize_t sent = TEMP_FAILURE_RETRY(sendfile(kSink, descriptor, &from, buffer.size()));
  return sent <= 0 ? sent : pread(kSink, buffer.data(), sent, 0);
}

// Cuts a transfer into requests that are in flight together, and counts the bytes up to the first
// that fell short.
ssize_t transfer_async(uint16_t opcode, int descriptor, size_t offset, std::span<uint8_t> buffer) {
  constexpr size_t kRequests = 4;
  static aio_context_t context = 0;
  if (context == 0 && syscall(SYS_io_setup, kRequests, &context) < 0) {
    return -1;
  }
  const size_t each = (buffer.size() / kRequests / kBlock + 1) * kBlock;
  std::array<iocb, kRequests> requests{};
  size_t count = 0;
  for (size_t at = 0; at < buffer.size(); at += each, count++) {
    iocb* request = &requests.at(count);
    request->aio_data = count;
    request->aio_lio_opcode = opcode;
    request->aio_fildes = descriptor;
    request->aio_buf = reinterpret_cast<uintptr_t>(&buffer[at]);
    request->aio_nbytes = std::min(each, buffer.size() - at);
    request->aio_offset = static_cast<int64_t>(offset + at);
    if (syscall(SYS_io_submit, context, 1, &request) < 0) {
      return -1;
    }
  }
  std::array<int64_t, kRequests> results{};
  for (size_t i = 0; i < count; i++) {
    io_event event{};
    if (TEMP_FAILURE_RETRY(syscall(SYS_io_getevents, context, 1, 1, &event, nullptr)) < 0) {
      return -1;
    }
    results.at(event.data) = event.res;
  }
  if (const int64_t worst = std::ranges::min(results); worst < 0) {
    errno = static_cast<int>(-worst);
    return -1;
  }
  ssize_t done = 0;
  for (size_t i = 0; i < count && std::cmp_equal(done, i * each); i++) {
    done += results.at(i);
  }
  return done;
}

}  // namespace

std::string_view name_of(IoMethod method) {
  static constexpr std::array kNames = {"buffered", "mapped", "sendfile",
                                        "append",   "direct", "async"};
  return kNames.at(static_cast<size_t>(method));
}

IoMethod choose_method(Process& process, std::initializer_list<IoMethod> methods) {
  std::vector<IoMethod> left(methods);
  std::erase_if(left, [&](IoMethod method) {
    return process.options().avoids(name_of(method)) ||
           (is_direct(method) && process.options().avoids("direct"));
  });
  return left.empty() ? IoMethod::kBuffered : left[process.below(left.size())];
}

OpenFile::OpenFile(Process& process, int flags)
    : OpenFile(process, flags, process.file().name.data(), process.view()) {}

OpenFile::OpenFile(Process& process, int flags, std::string_view name, int view)
    : process_(process),
      flags_(flags),
      is_on_server_(view == process.options().mounts),
      path_(process.path(name, view)) {
  if (name != process.file().name.data() || view != process.view()) {
    remark_ = fmt::format(" ({} on {})", name, view_letter(process.options(), view));
  }
}

bool OpenFile::try_open(IoMethod method, int extra_flags) {
  // The server uses its page cache, which a disk file system does not keep in step with O_DIRECT.
  const std::array way_flags = {0, is_on_server_ ? 0 : O_DIRECT, O_APPEND};
  const int flags = flags_ | way_flags.at(slot_of(method)) | extra_flags;
  std::string words = (flags & O_ACCMODE) == O_RDONLY ? "O_RDONLY" : "O_RDWR";
  for (const auto& [flag, word] : {std::pair{O_DIRECT, "|O_DIRECT"},
                                   {O_APPEND, "|O_APPEND"},
                                   {O_TRUNC, "|O_TRUNC"},
                                   {O_CREAT, "|O_CREAT"},
                                   {O_EXCL, "|O_EXCL"}}) {
    words += (flags & flag) != 0 ? word : "";
  }
  process_.note("open {}{}", words, remark_);
  const bool waits_for_leases = is_on_server_ && process_.options().allows("leases");
  int& opened = descriptors_.at(slot_of(method));
  do {
    opened = open(path_.c_str(), flags, 0644);
  } while (opened < 0 && errno == EINTR && waits_for_leases);
  return opened >= 0;
}

int OpenFile::descriptor(IoMethod method) {
  if (descriptors_.at(slot_of(method)) < 0) {
    if (!try_open(method)) {
      process_.fail_call(kNameOpens);
    }
    process_.count(kNameOpens);
  }
  return descriptors_.at(slot_of(method));
}

bool OpenFile::try_close() {
  if (mapping_ != nullptr) {
    process_.note("munmap{}", remark_);
    process_.require_success(munmap(std::exchange(mapping_, nullptr), kCapacity));
  }
  int error = 0;
  for (int& descriptor : descriptors_) {
    if (descriptor >= 0) {
      process_.note("close{}", remark_);
      error = ::close(std::exchange(descriptor, -1)) < 0 ? errno : error;
    }
  }
  errno = error;
  return error == 0;
}

void OpenFile::close() {
  if (!try_close()) {
    process_.fail_call();
  }
}

uint8_t* OpenFile::mapping() {
  if (mapping_ == nullptr) {
    const int protection = PROT_READ | ((flags_ & O_ACCMODE) == O_RDONLY ? 0 : PROT_WRITE);
    const int mapped = descriptor();
    process_.note("mmap{}", remark_);
    void* address = mmap(nullptr, kCapacity, protection, MAP_SHARED, mapped, 0);
    if (address == MAP_FAILED) {
      process_.fail_call();
    }
    mapping_ = static_cast<uint8_t*>(address);
  }
  return mapping_;
}

ssize_t OpenFile::read_some(IoMethod method, size_t offset, std::span<uint8_t> buffer) {
  switch (method) {
    case IoMethod::kMapped: {
      const size_t length = std::min(buffer.size(), kBlock - offset % kBlock);
      const bool copied = copy_mapped(buffer.data(), mapping() + offset, length);
      return copied ? static_cast<ssize_t>(length) : 0;
    }
    case IoMethod::kSendfile:
      return read_by_sendfile(descriptor(method), offset, buffer);
    case IoMethod::kAsync:
      return transfer_async(IOCB_CMD_PREAD, descriptor(method), offset, buffer);
    default:
      return pread(descriptor(method), buffer.data(), buffer.size(), static_cast<off_t>(offset));
  }
}

std::optional<Bytes> OpenFile::try_read(IoMethod method, size_t offset, size_t length) {
  const size_t unit = is_direct(method) ? kBlock : 1;
  const size_t skipped = offset % unit;
  const auto buffer = std::span(transfer_buffer).first((skipped + length + unit - 1) / unit * unit);
  descriptor(method);
  if (method == IoMethod::kMapped) {
    mapping();
  }
  process_.note("read {} [{}, {}){}", name_of(method), offset, offset + length, remark_);
  // Overwrite the buffer, so that a read which returns a count but no data cannot pass on an
  // earlier read's bytes.
  std::ranges::fill(buffer, 0xe0);
  size_t done = 0;
  while (done < buffer.size() && done % unit == 0) {
    const ssize_t got = read_some(method, offset - skipped + done, buffer.subspan(done));
    if (got < 0) {
      return std::nullopt;
    }
    if (got == 0) {
      break;
    }
    done += got;
  }
  return Bytes(buffer.data() + skipped,
               buffer.data() + std::clamp(done, skipped, skipped + length));
}

Bytes OpenFile::read(IoMethod method, size_t offset, size_t length) {
  std::optional<Bytes> bytes = try_read(method, offset, length);
  process_.require_success(bytes ? 0 : -1);
  return std::move(*bytes);
}

ssize_t OpenFile::write_some(IoMethod method, size_t offset, std::span<uint8_t> data) {
  switch (method) {
    case IoMethod::kMapped:
      if (copy_mapped(mapping() + offset, data.data(), data.size())) {
        return std::ssize(data);
      }
      errno = EFAULT;
      return -1;
    case IoMethod::kAppend:
      return ::write(descriptor(method), data.data(), data.size());
    case IoMethod::kAsync:
      return transfer_async(IOCB_CMD_PWRITE, descriptor(method), offset, data);
    default:
      return pwrite(descriptor(method), data.data(), data.size(), static_cast<off_t>(offset));
  }
}

bool OpenFile::try_write(IoMethod method, size_t offset, std::span<const uint8_t> data) {
  const auto buffer = std::span(transfer_buffer).first(data.size());
  std::ranges::copy(data, buffer.begin());
  descriptor(method);
  if (method == IoMethod::kMapped) {
    mapping();
  }
  process_.note("write {} [{}, {}) stamp {}{}", name_of(method), offset, offset + data.size(),
                SharedFile::stamp_of(data.back()), remark_);
  for (size_t done = 0; done < buffer.size();) {
    const ssize_t written = write_some(method, offset + done, buffer.subspan(done));
    if (written < 0) {
      return false;
    }
    if (written == 0) {
      process_.fail(kCallsSucceed, "expected a count or an error, got 0");
    }
    done += written;
  }
  return true;
}

void OpenFile::write(IoMethod method, size_t offset, std::span<const uint8_t> data) {
  const bool written = try_write(method, offset, data);
  if (!written && errno == EFAULT) {
    process_.fail(kCallsSucceed, "expected a store within the file to succeed, got SIGBUS");
  }
  process_.require_success(written ? 0 : -1);
}

void OpenFile::truncate(size_t size) {
  const int truncated = descriptor();
  process_.note("ftruncate {}{}", size, remark_);
  process_.require_success(ftruncate(truncated, static_cast<off_t>(size)));
}

void OpenFile::sync(IoMethod method) {
  const int synced = descriptor(method);
  if (method == IoMethod::kMapped) {
    uint8_t* address = mapping();
    process_.note("msync{}", remark_);
    process_.require_success(msync(address, kCapacity, MS_SYNC));
  } else {
    process_.note("fsync{}", remark_);
    process_.require_success(fsync(synced));
  }
}

size_t OpenFile::size_by_fstat() {
  const int asked = descriptor();
  struct stat status{};
  process_.note("fstat{}", remark_);
  process_.require_success(fstat(asked, &status));
  return status.st_size;
}

size_t OpenFile::size_by_lseek() {
  const int asked = descriptor();
  process_.note("lseek SEEK_END{}", remark_);
  return process_.require_success(lseek(asked, 0, SEEK_END));
}

size_t OpenFile::position(IoMethod method) {
  return process_.require_success(lseek(descriptor(method), 0, SEEK_CUR));
}

}  // namespace checker
