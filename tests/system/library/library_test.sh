#!/usr/bin/env bash
# The library as other projects get it: installed, or as a directory of their own build.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"
# shellcheck source=tests/system/examples.sh
source "$(dirname "$0")/../examples.sh"

build_dir=${2-}
prefix=$work/prefix

# run_examples DIRECTORY
run_examples() {
  local url=softrdma://127.0.0.1 server
  "$1/echo_server" $url:3001 &>logs/echo &
  "$1/blob_store" serve $url:3002 &>logs/blob &
  "$1/shout_server" $url:3003 &>logs/shout &
  for server in echo blob shout; do
    wait_until "the $server server to listen" grep -qsx listening "logs/$server"
  done
  TMPDIR=$work try_examples "$1" $url
  wait_until 'the blob server to have sent two in place' grep -q 'so far: 2$' logs/blob
}

test_examples_build_by_cmake_and_run() {
  need cmake ninja rpcgen
  install_library "$build_dir" "$prefix"
  build_examples_by_cmake "$prefix" examples
  run_examples examples
  (($(wc -l <"$examples_source/echo_client.cpp") <= 15)) || fail 'the echo client is over 15 lines'
  (($(wc -l <"$examples_source/echo_server.cpp") <= 25)) || fail 'the echo server is over 25 lines'
}

test_examples_build_by_pkg_config_and_run() {
  need make pkg-config rpcgen
  install_library "$build_dir" "$prefix"
  mkdir examples
  PKG_CONFIG_PATH=$(dirname "$(find "$prefix" -name rpcrdma.pc)")
  export PKG_CONFIG_PATH
  make --silent --jobs=2 -C examples -f "$examples_source/Makefile"
  LD_LIBRARY_PATH=$(pkg-config --variable=libdir rpcrdma) run_examples examples
}

test_each_header_compiles_alone() {
  local header headers=$prefix/include/rpcrdma strict=(-fsyntax-only -Wall -Wextra -Wpedantic -Werror "-I$prefix/include")
  need c++ cc pkg-config
  install_library "$build_dir" "$prefix"
  for header in "$headers"/*.hpp; do
    c++ -std=c++20 "${strict[@]}" -xc++ - <<<"#include <rpcrdma/${header##*/}>"
  done
  cc -std=c89 -D_DEFAULT_SOURCE "${strict[@]}" -isystem "$(pkg-config --variable=includedir libtirpc)/tirpc" \
    "$headers/tirpc.h"
  expect_equal 'what the headers include, beyond each other and the standard library' \
    "$(sed -n 's/^#include <\(.*\..*\)>/\1/p' "$headers"/* | sort -u | xargs)" 'rpc/rpc.h sys/socket.h'
}

# exported LIBRARY: the names of its functions and data.
exported() {
  nm --dynamic --defined-only --demangle "$1" | awk '$2 != "A"' | cut -d' ' -f3- | sed 's/[(@].*//'
}

test_only_the_public_interface_is_exported() {
  local core=$work/lib/librpcrdma.so face=$work/lib/librpcrdma-tirpc.so name names
  need nm readelf
  expect_match 'the soname' "$(readelf -d "$core")" 'soname: \[librpcrdma\.so\.2\]'
  expect_match 'the soname' "$(readelf -d "$face")" 'soname: \[librpcrdma-tirpc\.so\.0\]'
  [[ $(readelf -d "$core") != *@(tirpc|fuse|systemd|spdlog)* ]] || fail "it needs too much: $(readelf -d "$core")"
  expect_equal 'what the C library exports' "$(exported "$face" | xargs)" \
    'rpcrdma_clnt_create rpcrdma_last_error rpcrdma_set_log rpcrdma_svc_create'
  names=$(exported "$core" | sed -E 's/^(typeinfo|typeinfo name|vtable) for //; s/^rpcrdma::(detail::)?(\w+).*/\2/' | sort -u)
  expect_match 'what the C++ library exports' "$names" Client
  while read -r name; do
    grep -qE "RPCRDMA_EXPORT (\S+ )?$name\b" "$examples_source"/../../include/rpcrdma/*.hpp ||
      fail "$name is exported, and is not public"
  done <<<"$names"
}

# The library's own sources are the ones that every build compiles, so only the user's file is.
test_another_project_can_include_it_without_fuse_or_systemd() {
  local package hidden=()
  need cmake ninja pkg-config
  mkdir user packages
  for package in libisal librdmacm libibverbs libnl-3.0 libnl-route-3.0; do
    cp "$(pkg-config --variable=pcfiledir "$package")/$package.pc" packages/
  done
  for package in CLI11 GTest nlohmann_json spdlog; do
    hidden+=("-DCMAKE_DISABLE_FIND_PACKAGE_$package=ON")
  done
  cp "$examples_source/echo_client.cpp" user/
  cat >user/CMakeLists.txt <<END
cmake_minimum_required(VERSION 3.22)
project(user LANGUAGES CXX)
include(CTest)
include(FetchContent)
FetchContent_Declare(rpcrdma SOURCE_DIR "$examples_source/../..")
FetchContent_MakeAvailable(rpcrdma)
add_executable(echo_client echo_client.cpp)
target_link_libraries(echo_client PRIVATE rpcrdma::rpcrdma)
END
  PKG_CONFIG_LIBDIR=$work/packages cmake -S user -B user/build -G Ninja --no-warn-unused-cli "${hidden[@]}" >/dev/null
  ninja -C user/build CMakeFiles/echo_client.dir/echo_client.cpp.o >/dev/null
  expect_equal 'the layers that it would build' \
    "$(ninja -C user/build -t commands all | sed -n 's/.* qc [^ ]*librpcrdma_\([a-z_]*\)\.a .*/\1/p' | sort | xargs)" \
    'base fabric rpc support transport'
  grep -qx 'CMAKE_BUILD_TYPE:STRING=' user/build/CMakeCache.txt || fail "it chose the user's build type"
}

run_tests "$@"
