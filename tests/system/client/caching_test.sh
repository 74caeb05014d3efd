#!/usr/bin/env bash
# What a mount remembers, what it sees of other clients, and what that costs in calls. The exact
# lifetimes are held by the client's unit tests, on a clock of their own.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"

# mount_twice [OPTION]: $mount_dir has the option, and $second_dir stands for another machine.
mount_twice() {
  start_server
  mkdir "$second_dir"
  mount_export "proto=softrdma${1:+,$1}"
  mount_export proto=tcp 127.0.0.1 "$second_dir"
}

# Also on version 3.
test_what_one_mount_closes_the_other_sees_at_its_next_open() {
  local round
  mount_twice actimeo=600
  for round in {100..140}; do
    echo "same size $round" >"$second_dir/file"
    expect_equal 'a rewritten file' "$(<"$mount_dir/file")" "same size $round"
    echo "replaced $round" >"$second_dir/new"
    mv "$second_dir/new" "$second_dir/file"
    expect_equal 'a replaced file' "$(<"$mount_dir/file")" "replaced $round"
    ls "$mount_dir" >/dev/null
    echo "$round" >"$second_dir/$round"
    expect_equal 'a new file' "$(<"$mount_dir/$round")" "$round"
    expect_match 'the listing' "$(ls "$mount_dir")" "$round"
  done
  unmount_export "$second_dir"
}

# A mapping, sendfile(2) and an append use the kernel's size, which only a stat would renew.
# Also on version 3.
test_a_file_that_has_grown_is_whole_from_its_open() {
  mount_twice
  head -c 100 /dev/zero >"$second_dir/file"
  stat "$mount_dir/file" >/dev/null
  head -c 20000 /dev/zero >"$second_dir/file"
  expect_equal 'the offset after an append' \
    "$({ echo >&3 && grep -oP 'pos:\s*\K.*' /proc/self/fdinfo/3; } 3>>"$mount_dir/file")" 20001

  # This path has no name for the kernel to look up again.
  exec 3<"$mount_dir/file"
  echo short >"$second_dir/file"
  expect_equal 'the file, reopened' "$(cat /proc/self/fd/3)" short
  exec 3<&-
  unmount_export "$second_dir"
}

# Also on version 3.
test_a_replaced_directory_is_looked_up_again() {
  local mode round
  mount_twice actimeo=600
  for mode in 755 700; do
    mkdir -m "$mode" "$second_dir/$mode"
    for round in 1 2 3; do
      rm -rf "${second_dir:?}/$mode/a"
      mkdir -p "$second_dir/$mode/a/b"
      echo "$round" >"$second_dir/$mode/a/b/file"
      expect_equal 'the file in the new directory' "$(<"$mount_dir/$mode/a/b/file")" "$round"
    done
  done
  unmount_export "$second_dir"
}

# Also on version 3.
test_a_lock_file_is_the_servers_to_give() {
  mount_twice
  [[ ! -e $mount_dir/lock ]]
  (set -o noclobber && : >"$second_dir/lock")
  expect_error 'file exists' dd of="$mount_dir/lock" conv=excl count=0 status=none
  rm "$second_dir/lock"
  dd of="$mount_dir/lock" conv=excl count=0 status=none
  unmount_export "$second_dir"
}

test_lookupcache_positive_sees_a_new_name_at_once() {
  mount_twice lookupcache=positive,nocto,actimeo=600
  [[ ! -e $mount_dir/awaited ]]
  : >"$second_dir/awaited"
  [[ -e $mount_dir/awaited ]]
  unmount_export "$second_dir"
}

test_noac_sees_a_change_without_an_open() {
  mount_twice noac
  : >"$second_dir/file"
  expect_equal 'the size' "$(stat -c %s "$mount_dir/file")" 0
  echo grown >"$second_dir/file"
  expect_equal 'the size' "$(stat -c %s "$mount_dir/file")" 6
  unmount_export "$second_dir"
}

# The kernel may take back a page whenever it likes, and reading that again is no fault of the
# mount. So COMMAND is repeated until it reads nothing, which it never does if the mount drops pages.
# comes_to_read_nothing FILTER COMMAND...: FILTER must hold for the other calls of every round.
comes_to_read_nothing() {
  local calls round
  for round in {1..5}; do
    calls=$(calls_for "${@:2}")
    expect_json "$calls" "del(.READ, .READLINK, .all) | $1"
    if jq -e '.READ == null and .READLINK == null' <<<"$calls" >/dev/null; then return; fi
  done
  fail "round $round of '${*:2}' still read from the server: $calls"
}

use_dataset() {
  ls -lR "$mount_dir" && cat "$mount_dir"/a/b/* && [[ ! -e $mount_dir/a/missing ]]
}

# Also on version 3.
test_a_dataset_is_read_again_with_no_call() {
  mkdir -p "$export_dir/a/b"
  make_awkward_files "$export_dir/a/b"
  ln -s b/1 "$export_dir/a/link"
  start_server
  mount_export proto=softrdma,ro,nocto,actimeo=600
  expect_json "$(calls_for use_dataset)" '.READ > 0'
  comes_to_read_nothing 'length == 0' use_dataset
}

# Also on version 3.
test_pages_are_kept_across_opens_while_a_file_is_unchanged() {
  head -c 3000000 /dev/urandom >"$export_dir/file"
  start_server
  mount_export proto=softrdma
  expect_json "$(calls_for cmp {"$export_dir","$mount_dir"}/file)" '.READ >= 3'
  comes_to_read_nothing '.WRITE == null' cmp {"$export_dir","$mount_dir"}/file
  dd if=/dev/urandom of="$export_dir/file" count=1 conv=notrunc status=none
  expect_json "$(calls_for cmp {"$export_dir","$mount_dir"}/file)" '.READ >= 3'
}

# Also on version 3.
test_a_long_listing_costs_no_call_for_each_file() {
  mkdir "$export_dir/many"
  touch "$export_dir"/many/{1..1000}
  setfacl -m u:1000:r "$export_dir/many/500"
  start_server
  mount_export proto=softrdma,actimeo=600
  expect_json "$(calls_for ls -l "$mount_dir/many")" '.all < 100'
  diff <(ls -l "$export_dir/many") <(ls -l "$mount_dir/many")
}

# Also on version 3.
test_a_walk_over_known_names_costs_no_call_for_each_file() {
  mkdir "$export_dir/many"
  touch "$export_dir"/many/{1..1000}
  start_server
  mount_export proto=softrdma,actimeo=600,nocto
  expect_json "$(calls_for stat "$mount_dir"/many/{1..1000})" '.all < 100'
}

# Also on version 3.
test_a_new_name_in_a_directory_that_is_known_whole_costs_no_lookup() {
  start_server
  mount_export proto=softrdma,actimeo=600,nocto
  mkdir -m 700 "$mount_dir/made"
  expect_json "$(calls_for touch "$mount_dir"/made/{1..100})" '(.LOOKUP // 0) < 10'
}

# Also on version 3.
test_a_directory_that_is_known_whole_hides_no_name_of_another_client() {
  local step
  start_server
  mount_export proto=softrdma,actimeo=600
  # shellcheck disable=SC2016  # They are evaluated later.
  for step in '[[ -e file ]]' '[[ $(<file) == theirs ]]' ': >inner/new' 'mkdir inner/new' 'mkdir -p inner' \
    'echo ours >>file && [[ $(<file) == theirs?ours ]]' 'echo ours >link && [[ $(<file) == ours ]]' \
    '! mkdir inner 2>/dev/null' '! (set -o noclobber && : >file) 2>/dev/null'; do
    mkdir "$mount_dir/made"
    mkdir "$export_dir/made/inner"
    echo theirs >"$export_dir/made/file"
    ln -s file "$export_dir/made/link"
    (cd "$mount_dir/made" && eval "$step") || fail "this failed: $step"
    rm -r "$mount_dir/made"
  done
}

test_small_files_that_are_read_in_order_share_calls_and_are_never_stale() {
  local number
  mkdir "$export_dir/many"
  for number in {1000..1299}; do echo "$number" >"$export_dir/many/$number"; done
  mount_twice actimeo=600
  expect_json "$(calls_for cat "$mount_dir"/many/10*)" '.all < 40'
  echo changed >"$second_dir/many/1100"
  echo local >"$export_dir/many/1101"
  mv "$second_dir"/many/{1299,1102}
  diff <(cat "$export_dir"/many/*) <(cat "$mount_dir"/many/*)
  unmount_export "$second_dir"
}

test_forgotten_files_keep_their_inode_numbers_and_those_in_use_stay() {
  local held directory
  for directory in "$export_dir"/{1..8}; do
    mkdir "$directory"
    touch "$directory"/{1..500}
  done
  echo kept >"$export_dir/held"
  start_server
  mount_export proto=softrdma,inodes=1024,actimeo=600,nocto
  exec {held}<"$mount_dir/held"
  (
    cd "$mount_dir/1"
    diff <(cd "$export_dir" && find . -printf '%i %p\n' | sort) <(cd .. && find . -printf '%i %p\n' | sort)
    expect_equal 'the working directory' "$(pwd -P)" "$mount_dir/1"
  )
  expect_json "$(calls_for stat "$mount_dir"/{1..8}/1)" '.LOOKUP >= 4'
  expect_equal 'the open file' "$(cat <&"$held")" kept
  exec {held}<&-
}

run_tests "$@"
