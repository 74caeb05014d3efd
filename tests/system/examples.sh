# shellcheck shell=bash
# docs/examples as a user builds and runs them, on the host and in the lab. Source this file.

examples_source=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../../docs/examples")

# install_library BUILD_DIRECTORY PREFIX: without the programs. Nothing is compiled again.
install_library() {
  local component sanitizers
  for component in library development; do
    env -u DESTDIR cmake --install "$1" --prefix "$2" --component "$component" >/dev/null
  done
  sanitizers=$(sed -n 's/^RPCRDMA_SANITIZE:STRING=//p' "$1/CMakeCache.txt")
  export CFLAGS=${sanitizers:+-fsanitize=$sanitizers} CXXFLAGS=${sanitizers:+-fsanitize=$sanitizers}
}

# build_examples_by_cmake PREFIX DIRECTORY
build_examples_by_cmake() {
  cmake -S "$examples_source" -B "$2" -G Ninja -DCMAKE_PREFIX_PATH="$1" >/dev/null
  cmake --build "$2" --parallel 2 >"$2/log" || fail "the examples do not build: $(<"$2/log")"
}

# try_examples DIRECTORY SCHEME://HOST: against the servers on ports 3001, 3002 and 3003.
try_examples() {
  local size directory
  directory=$(mktemp -d)
  expect_equal 'the echo' "$("$1/echo_client" "$2:3001" 'hello there')" 'hello there'
  for size in 0 70001 4194304; do
    head -c "$size" /dev/urandom >"$directory/sent"
    "$1/blob_store" put "$2:3002" "blob $size" <"$directory/sent" 2>"$directory/said" || fail "$(<"$directory/said")"
    ((size == 0)) || expect_equal "how $size bytes were put" "$(<"$directory/said")" 'in place'
    "$1/blob_store" get "$2:3002" "blob $size" 2>"$directory/said" | cmp - "$directory/sent"
    expect_equal "how $size bytes were got" "$(<"$directory/said")" 'in place'
    "$1/shout_client" "$2:3003" <"$directory/sent" | cmp - <(LC_ALL=C tr '[:lower:]' '[:upper:]' <"$directory/sent")
  done
  expect_equal 'the answer for an unknown name' "$("$1/blob_store" get "$2:3002" other 2>&1 || echo "status $?")" \
    $'no blob has that name\nstatus 1'
  rm -r "$directory"
}
