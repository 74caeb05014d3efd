#!/usr/bin/env bash
# What people do on a mount all day, as an ordinary user.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"

sample=/usr/include/linux/netfilter

# It leaves the test in a directory of user 1000's, who has another at $home.
mount_a_home() {
  home=$mount_dir/home
  export_with rw
  install -d -o 1000 -g 1000 own "$export_dir/home"
  start_server
  mount_export proto=softrdma
  cd own
  export HOME=$PWD
}

user() {
  as_user 1000 "$@"
}

# facts_in DIRECTORY: everything that a faithful copy keeps.
facts_in() {
  (cd "$1" && find . -printf '%p %y %m %U %n %T@ %l\n' | sort)
}

home_holds() {
  [[ $(ls -A "$export_dir/home") == "$1" ]]
}

test_git_clones_commits_collects_and_checks() {
  need git
  mount_a_home
  user git config --global user.name Tester
  user git config --global user.email tester@example.org
  user cp -r "$sample" origin
  user sh -ec 'cd origin; git init -q; git add .; git commit -qm first; git rm -qr ipset; git commit -qm second'
  user git clone -q origin "$home/clone"
  user sh -ec "cd $home/clone; git checkout -q HEAD~; echo change >>xt_mark.h; git commit -qam third
    git gc -q --prune=now; git fsck --full --strict; git revert --no-edit HEAD >/dev/null"
  expect_equal 'what git status shows' "$(user git -C "$home/clone" status --porcelain)" ''
  diff -r --exclude=.git "$sample" "$export_dir/home/clone"
  expect_equal 'leftovers' "$(find "$export_dir" -name '.nfs*')" ''
}

test_tar_cp_and_rsync_keep_bytes_modes_links_and_times() {
  local copy
  need rsync
  mount_a_home
  user cp -r "$sample" tree
  user sh -ec 'cd tree; head -c 3000000 /dev/urandom >large; ln large twin; ln -s large link; mkfifo fifo
    chmod 400 xt_mark.h; chmod 555 ipset; touch -h -d "2001-02-03 04:05:06.789" * ipset/* .'
  user mkdir "$home/tar"
  user tar -C tree -c --format=posix . | user tar -C "$home/tar" -xp
  user cp -a tree "$home/cp"
  user rsync -aH tree/ "$home/rsync"
  for copy in {"$mount_dir","$export_dir"}/home/{tar,cp,rsync}; do
    diff <(facts_in tree) <(facts_in "$copy")
    user diff -r --no-dereference --exclude=fifo tree "$copy"
  done
}

test_a_program_is_compiled_run_and_replaced_while_it_runs() {
  local running
  need c++
  mount_a_home
  user mkfifo gate
  user sh -ec "cd $home; echo 'extern \"C\" int getchar(); int main() { getchar(); return N; }' >main.cpp
    c++ -DN=3 main.cpp -o program"
  user sh -c "$home/program <gate; echo \$? >status" &
  running=$!
  exec 3>gate
  wait_until 'the program to run' pgrep -x program >/dev/null
  user sh -ec "cd $home; c++ -DN=0 main.cpp -o program; ./program </dev/null"
  exec 3>&-
  wait "$running"
  expect_equal 'the status of the replaced program' "$(<status)" 3
  wait_until 'the old program to go' home_holds $'main.cpp\nprogram'
}

# random_io_through_reconnects TRANSPORT: MODEL_SEEDS and MODEL_STEPS make a longer run by hand.
random_io_through_reconnects() {
  local seed workers=() rounds=0 seeds
  read -ra seeds <<<"${MODEL_SEEDS:-1 2}"
  start_server
  mount_export "proto=$1"
  for seed in "${seeds[@]}"; do
    model_workload "$mount_dir/$seed" "$seed" "${MODEL_STEPS:-600}" "expected.$seed" &
    workers+=($!)
  done
  while kill -0 "${workers[@]}" 2>/dev/null; do
    if ((++rounds % 8 == 2)); then
      crash_server
      start_server
    fi
    wait_until 'the mount to be connected' mount_is '.state == "up"'
    rpcrdmactl reconnect "$mount_dir" >/dev/null
  done
  for seed in "${!seeds[@]}"; do
    wait "${workers[seed]}"
    cmp "expected.${seeds[seed]}" "$export_dir/${seeds[seed]}"
  done
  expect_json "$(mount_answers_with .)" '.replayed > 0'
}

test_random_io_matches_a_model_through_reconnects_on_softrdma() {
  random_io_through_reconnects softrdma
}

test_random_io_matches_a_model_through_reconnects_on_tcp() {
  random_io_through_reconnects tcp
}

run_tests "$@"
