# shellcheck shell=bash
# Watches and judges `locker ... count`, on the host and in the lab. Each OUTPUT is one locker's.

additions_in() {
  cat "$@" | grep -c '^added$' || true
}

has_added() {
  ! grep -H '^count.*: E' "$1" >&2 || fail 'a locker failed'
  (($(additions_in "$1") >= $2))
}

# await_additions OUTPUT...: returns once each has had the lock a few more times.
await_additions() {
  local output
  for output in "$@"; do
    wait_until "more additions in $output" has_added "$output" $(($(additions_in "$output") + 3))
  done
}

# expect_exact_count NUMBER OUTPUT...: after they have ended.
expect_exact_count() {
  local output
  for output in "${@:2}"; do
    expect_match "the end of $output" "$(tail -n 1 "$output")" '^count.*: ok$'
  done
  expect_equal 'the counter' "${1// /}" "$(additions_in "${@:2}")"
  echo "$(($# - 1)) lockers counted to ${1// /}"
}
