// Bystanders change nothing. They refill and drop their mount's caches at the worst moments.
#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <set>

#include "model.hpp"
#include "workloads.hpp"

namespace checker {
namespace {

// A reader that takes neither a lock nor a turn may see any mixture of old and new bytes, but no
// other bytes.
void expect_written_bytes(Process& process, size_t offset, const Bytes& got) {
  const SharedFile& file = process.file();
  for (size_t i = 0; i < got.size(); i++) {
    const uint8_t stamp = SharedFile::stamp_of(got[i]);
    const bool is_hole = got[i] == 0 && file.kind == FileKind::kResized;
    if (!is_hole && (stamp == 0 || got[i] != file.byte_at(offset + i, stamp))) {
      process.fail(kNoForeignBytes,
                   fmt::format("at offset {} expected {:#04x} plus a stamp of 1 to 31, got {:#04x}",
                               offset + i, file.byte_at(offset + i, 0), got[i]));
    }
  }
  process.count(kNoForeignBytes);
}

void read_something(Process& process, OpenFile& file) {
  const SharedFile& model = process.file();
  const IoMethod method =
      choose_method(process, {IoMethod::kBuffered, IoMethod::kBuffered, IoMethod::kBuffered,
                              IoMethod::kMapped, IoMethod::kSendfile, IoMethod::kDirect});
  const bool is_fixed = model.kind == FileKind::kFixed;
  const size_t end = is_fixed ? model.size.load() : std::min(model.size + kBlock, kCapacity);
  const size_t offset = process.one_in(2) ? 0 : process.below(end);
  const size_t length = std::min(end - offset, process.one_in(4) ? kCapacity : 4 * kBlock);
  const Bytes got = file.read(method, offset, length);
  expect_written_bytes(process, offset, got);
  if (is_fixed) {
    expect_size(process, kSyncedStays, offset + length, offset + got.size());
  }
}

void stat_by_name(Process& process) {
  const SharedFile& file = process.file();
  struct stat status{};
  process.note("stat");
  const int result = stat(process.path(file.name.data()).c_str(), &status);
  if (file.kind != FileKind::kAbsent || (result < 0 && errno != ENOENT && errno != ESTALE)) {
    process.require_success(result, kNameOpens);
  }
}

// Only the names that stay in place are sure to be listed, and only once.
void list_directory(Process& process) {
  process.note("list the directory");
  DIR* directory = opendir(process.path("").c_str());
  process.require_success(directory == nullptr ? -1 : 0);
  std::multiset<std::string> names;
  errno = 0;
  while (const dirent* entry = readdir(directory)) {
    names.emplace(entry->d_name);
    errno = 0;
  }
  process.require_success(errno == 0 ? 0 : -1);
  process.require_success(closedir(directory));
  for (const SharedFile& file :
       std::span(process.shared().files).first(process.shared().file_count)) {
    const size_t times = names.count(file.name.data());
    if (times != 1 && (file.kind == FileKind::kFixed || file.kind == FileKind::kResized)) {
      process.fail(kListingIsWhole,
                   fmt::format("expected {} once, got it {} times", file.name.data(), times));
    }
  }
  process.count(kListingIsWhole);
}

void use_briefly(Process& process) {
  OpenFile file(process, O_RDONLY);
  do {
    if (process.one_in(5)) {
      process.one_in(2) ? file.size_by_fstat() : file.size_by_lseek();
    } else {
      read_something(process, file);
    }
  } while (process.one_in(2));
}

}  // namespace

void run_bystander(Process& process, const std::vector<SharedFile*>& files) {
  for (;;) {
    process.set_file(*files[process.below(files.size())]);
    process.jitter();
    if (process.one_in(10)) {
      list_directory(process);
    } else if (process.one_in(8) || process.file().kind == FileKind::kAbsent) {
      stat_by_name(process);
    } else {
      use_briefly(process);
    }
  }
}

}  // namespace checker
