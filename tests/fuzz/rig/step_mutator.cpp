// A whole server takes milliseconds to start, and libFuzzer's own mutations seldom add a call. So
// half of the mutations of its inputs put in some new steps, in which most choices are the usual.

#include <algorithm>
#include <cstring>
#include <random>

#include "fuzz/rig/fuzz.hpp"

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t max_size);

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t max_size, unsigned seed) {
  using namespace rpcrdma::fuzz;
  constexpr std::size_t kMostStepsKept = 16;
  std::mt19937 random(seed);
  if (random() % 2 == 0) {
    return LLVMFuzzerMutate(data, size, max_size);
  }
  Input old(std::as_bytes(std::span(data, size)));
  Seed made = Seed().u8(old.u8());
  const auto keep = [&] {
    for (std::size_t left = random() % kMostStepsKept; left > 0 && !old.empty(); --left) {
      made.piece(old.piece());
    }
  };
  keep();
  for (std::size_t steps = 1 + random() % 8; steps > 0; --steps) {
    made.u8(random());
    const std::size_t rarity = 2 + random() % 4;
    for (std::size_t left = 3 + random() % 24; left > 0; --left) {
      const std::size_t range = random() % 2 == 0 ? 8 : 256;
      made.u8(random() % rarity == 0 ? random() % range : 0);
    }
    made.piece({});
  }
  keep();
  const std::size_t made_size = std::min(made.contents().size(), max_size);
  std::memcpy(data, made.contents().data(), made_size);
  return made_size;
}
