// Random reads, writes, truncates and mappings of one file, each checked against a copy in memory.
//
//   model_workload FILE SEED STEPS EXPECTED
//
// It ends by saving that copy as EXPECTED, for comparing with what the server holds.

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <random>
#include <stdexcept>
#include <string>
#include <system_error>

namespace {

constexpr std::size_t kMaxSize = 3 << 20;
constexpr std::size_t kPage = 4096;

void require(bool worked, const char* call) {
  if (!worked) {
    throw std::system_error(errno, std::generic_category(), call);
  }
}

struct Span {
  std::size_t offset = 0;
  std::size_t size = 0;
};

class Model {
 public:
  Model(std::string path, std::uint64_t seed)
      : path_(std::move(path)), random_(seed), file_(open(O_CREAT | O_EXCL)) {}

  void step() {
    using Step = void (Model::*)();
    static constexpr std::array<Step, 16> kSteps{
        &Model::write,        &Model::write,         &Model::write,         &Model::read,
        &Model::read,         &Model::read,          &Model::truncate,      &Model::write_mapped,
        &Model::write_mapped, &Model::read_mapped,   &Model::write_private, &Model::write_specially,
        &Model::append,       &Model::read_directly, &Model::forget_pages,  &Model::reopen};
    (this->*kSteps.at(below(kSteps.size())))();
    struct stat status{};
    if (below(8) == 0 && (::fstat(file_, &status) != 0 || status.st_size != std::ssize(bytes_))) {
      throw std::runtime_error(
          fmt::format("the size is {}, not {}", status.st_size, bytes_.size()));
    }
  }

  const std::string& finish() {
    require(::close(file_) == 0, "close");
    return bytes_;
  }

 private:
  std::size_t below(std::size_t limit) { return limit == 0 ? 0 : random_() % limit; }

  /// Sizes of every order of magnitude.
  Span span_within(std::size_t limit) {
    const std::size_t offset = below(limit);
    return {offset, std::min(1 + below(std::size_t{2} << below(21)), limit - offset)};
  }

  int open(int flags) const {
    const int file = ::open(path_.c_str(), O_RDWR | flags, 0644);
    require(file >= 0, "open");
    return file;
  }

  /// Changes the model, and returns the new bytes.
  const char* change(Span span) {
    bytes_.resize(std::max(bytes_.size(), span.offset + span.size));
    const std::uint64_t start = random_();
    for (std::size_t index = 0; index < span.size; ++index) {
      bytes_[span.offset + index] = static_cast<char>((start + index) * 0x9e3779b1 >> 24);
    }
    return bytes_.data() + span.offset;
  }

  void expect(const char* found, Span span, const char* how) const {
    const char* const wrong = std::mismatch(found, found + span.size, &bytes_[span.offset]).first;
    if (wrong != found + span.size) {
      throw std::runtime_error(
          fmt::format("{} gave a wrong byte at {}", how, span.offset + (wrong - found)));
    }
  }

  void write_to(int file, Span span) {
    require(::pwrite(file, change(span), span.size, static_cast<off_t>(span.offset)) ==
                static_cast<ssize_t>(span.size),
            "pwrite");
  }

  void read_from(int file, const char* how) {
    const Span asked = span_within(bytes_.size() + kPage);
    const std::size_t offset = std::min(asked.offset, bytes_.size());
    const Span held{offset, std::min(asked.size, bytes_.size() - offset)};
    std::string found(asked.size, '?');
    const ssize_t size = ::pread(file, found.data(), asked.size, static_cast<off_t>(asked.offset));
    require(size >= 0, how);
    if (static_cast<std::size_t>(size) != held.size) {
      throw std::runtime_error(fmt::format("{} gave {} bytes, not {}", how, size, held.size));
    }
    expect(found.data(), held, how);
  }

  template <typename Use>
  void with_mapping(int sharing, Use use) {
    const Span span = span_within(bytes_.size());
    if (span.size == 0) {
      return;
    }
    const std::size_t lead = span.offset % kPage;
    void* const map = ::mmap(nullptr, lead + span.size, PROT_READ | PROT_WRITE, sharing, file_,
                             static_cast<off_t>(span.offset - lead));
    require(map != MAP_FAILED, "mmap");
    use(static_cast<char*>(map) + lead, span);
    require(below(2) == 0 || ::msync(map, lead + span.size, MS_SYNC) == 0, "msync");
    require(::munmap(map, lead + span.size) == 0, "munmap");
  }

  void write() { write_to(file_, span_within(kMaxSize)); }
  void read() { read_from(file_, "pread"); }

  void truncate() {
    bytes_.resize(below(kMaxSize));
    require(::ftruncate(file_, std::ssize(bytes_)) == 0, "ftruncate");
  }

  void write_mapped() {
    with_mapping(MAP_SHARED,
                 [this](char* at, Span span) { std::memcpy(at, change(span), span.size); });
  }

  void read_mapped() {
    with_mapping(MAP_SHARED, [this](const char* at, Span span) { expect(at, span, "a mapping"); });
  }

  void write_private() {
    with_mapping(MAP_PRIVATE, [this](char* at, Span span) {
      expect(at, span, "a private mapping");
      std::memset(at, 'p', span.size);
    });
  }

  void write_specially() {
    const int file = open(below(2) == 0 ? O_DIRECT : O_SYNC);
    write_to(file, span_within(kMaxSize));
    require(::close(file) == 0, "close");
  }

  void append() {
    const int file = open(O_APPEND);
    const Span span{bytes_.size(), 1 + below(3 * kPage)};
    require(::write(file, change(span), span.size) == static_cast<ssize_t>(span.size), "append");
    require(::close(file) == 0, "close");
  }

  void read_directly() {
    const int file = open(O_DIRECT);
    read_from(file, "a direct read");
    require(::close(file) == 0, "close");
  }

  /// So that reads must come from queued data, or from the server.
  void forget_pages() {
    require(::posix_fadvise(file_, 0, 0, POSIX_FADV_DONTNEED) == 0, "fadvise");
  }

  void reopen() {
    require(below(2) == 0 || ::fsync(file_) == 0, "fsync");
    require(::close(file_) == 0, "close");
    file_ = open(0);
  }

  std::string path_;
  std::mt19937_64 random_;
  int file_;
  std::string bytes_;
};

}  // namespace

int main(int count, char** words) {
  std::uint64_t step = 0;
  try {
    if (count != 5) {
      throw std::invalid_argument("usage: model_workload FILE SEED STEPS EXPECTED");
    }
    Model model(words[1], std::stoull(words[2]));
    for (const std::uint64_t steps = std::stoull(words[3]); step < steps; ++step) {
      model.step();
    }
    return std::ofstream(words[4]) << model.finish() << std::flush ? 0 : 1;
  } catch (const std::exception& failure) {
    (void)std::fprintf(stderr, "model_workload: seed %s, step %lu: %s\n",
                       count > 2 ? words[2] : "?", step, failure.what());
    return 1;
  }
}
