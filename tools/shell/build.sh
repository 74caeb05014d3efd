# shellcheck shell=bash
# How the scripts build the project. Source this file.
#
# Every build directory lies at the top of the source tree and gets the same flags, so that ccache
# compiles the product once for all the scripts together.

source_dir=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
export CCACHE_BASEDIR=$source_dir CCACHE_NOHASHDIR=1

# Line tables give good stack traces at a fraction of the cost of full debugging information.
build_flags=(-DCMAKE_CXX_FLAGS_RELWITHDEBINFO='-O2 -g1 -DNDEBUG')
[[ ${CI-} != true ]] || build_flags+=(-DRPCRDMA_WERROR=ON)

# shellcheck disable=SC2034  # For the scripts that configure build-asan and build-tsan.
{
  # One build serves three ends: the second compiler, ASan and UBSan, and libFuzzer.
  asan_options=(-DCMAKE_CXX_COMPILER=clang++-19 -DCMAKE_C_COMPILER=clang-19
    '-DRPCRDMA_SANITIZE=address,undefined,fuzzer-no-link' -DCMAKE_CXX_FLAGS_RELWITHDEBINFO='-O1 -g1')
  # Under a sanitizer GCC warns of faults that are not there.
  tsan_options=(-DRPCRDMA_SANITIZE=thread -DCMAKE_CXX_FLAGS_RELWITHDEBINFO='-Og -g1' -DRPCRDMA_WERROR=OFF)
}

# configure DIRECTORY [CMAKE_OPTION...]: a directory that is configured already keeps its generator and
# its flags, since they may be the user's own.
configure() {
  local directory=$source_dir/$1 first_time=()
  [[ -f $directory/CMakeCache.txt ]] || first_time=(-G Ninja "${build_flags[@]}")
  cmake -S "$source_dir" -B "$directory" "${first_time[@]}" "${@:2}" >/dev/null
}

# compile DIRECTORY [TARGET...]: shows progress on a terminal, and elsewhere only what the compiler has to say.
compile() {
  local command=(cmake --build "$source_dir/$1" --parallel "$(nproc)" --target "${@:2}")
  (($# > 1)) || command+=(all)
  if [[ -t 1 ]]; then
    "${command[@]}"
  else
    "${command[@]}" | sed -E '/^\[[0-9]+\/[0-9]+\] |^ninja: no work/d'
    return "${PIPESTATUS[0]}"
  fi
}
