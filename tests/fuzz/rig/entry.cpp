// What libFuzzer calls.

#include <sys/stat.h>

#include <cstdio>
#include <cstdlib>

#include "fuzz/rig/confinement.hpp"
#include "fuzz/rig/fuzz.hpp"

namespace rpcrdma::fuzz {
namespace {

constexpr std::string_view kArtifactFlag = "-artifact_prefix=";

bool is_directory(const std::string& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
}

std::string absolute(const std::string& path) {
  char* const resolved = ::realpath(path.c_str(), nullptr);
  require(resolved != nullptr, path + " exists");
  std::string copy = resolved;
  std::free(resolved);
  return copy;
}

void plant_seeds(const std::string& corpus) {
  std::size_t count = 0;
  for (const Seed& seed : make_seeds()) {
    const std::string path = corpus + "/seed-" + std::to_string(count++);
    std::FILE* const file = std::fopen(path.c_str(), "we");
    const Bytes bytes = seed.contents();
    require(file != nullptr && std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size() &&
                std::fclose(file) == 0,
            path + " can be written");
  }
}

/// Confines the process, and returns libFuzzer's command line, in which later flags win.
std::vector<std::string> prepare(std::span<char*> given) {
  std::string artifact_prefix = absolute("/proc/self/exe") + "-";
  std::vector<std::string> words{given[0], "-timeout=60",
                                 std::string(kArtifactFlag) + artifact_prefix};
  std::string corpus;
  bool has_paths = false;
  for (const std::string_view word : given.subspan(1)) {
    words.emplace_back(word);
    if (word.starts_with(kArtifactFlag)) {
      artifact_prefix = word.substr(kArtifactFlag.size());
    } else if (!word.starts_with('-') && !has_paths) {
      has_paths = true;
      corpus = is_directory(words.back()) ? absolute(words.back()) : "";
    }
  }

  const std::size_t slash = artifact_prefix.rfind('/');
  std::vector<std::string> writable{
      absolute(slash == std::string::npos ? "." : artifact_prefix.substr(0, slash + 1))};
  if (!corpus.empty()) {
    writable.push_back(corpus);
  }
  confine(writable);

  if (!has_paths) {
    corpus = words.emplace_back("/run/corpus");
    ::mkdir(corpus.c_str(), 0700);
  }
  if (!corpus.empty()) {
    plant_seeds(corpus);
  } else {
    make_seeds();  // A replay must start from the state that the run did.
  }
  return words;
}

}  // namespace
}  // namespace rpcrdma::fuzz

extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  static std::vector<std::string> words =
      rpcrdma::fuzz::prepare({*arguments, static_cast<std::size_t>(*count)});
  static std::vector<char*> pointers;
  for (std::string& word : words) {
    pointers.push_back(word.data());
  }
  pointers.push_back(nullptr);
  *count = static_cast<int>(words.size());
  *arguments = pointers.data();
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  rpcrdma::fuzz::run(rpcrdma::fuzz::Input(std::as_bytes(std::span(data, size))));
  return 0;
}
