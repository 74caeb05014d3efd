#!/usr/bin/env bash
# Shows that an installation serves and mounts, with the source tree out of sight.
#
#   DESTDIR=ROOT cmake --install BUILD_DIRECTORY --prefix /usr/local && tests/system/installed.sh ROOT
#
# ROOT/usr/local stands in for /usr/local only within the test's namespaces, so nothing is left behind.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/harness.sh"

source_tree=$(realpath "$(dirname "$0")/../..")

take_the_place_of_usr_local() {
  mount --no-canonicalize --bind "/proc/self/fd/$installed" /usr/local
  exec {installed}<&-
  mount -t tmpfs hidden "$source_tree"
  PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin

  # mount(8) and umount(8) look for helpers only here: see docs/install.md.
  mkdir links
  ln -s /usr/local/sbin/*mount*rpcrdma links/
  cover_sbin "$work/links"
}

# expect_only_installed_code PID
expect_only_installed_code() {
  expect_equal "the directories of our code in process $1" \
    "$(grep -oP ' r-xp .* \K/.*rpcrdma[^/]*$' "/proc/$1/maps" | cut -d/ -f1-3 | sort -u)" /usr/local
}

test_the_installation_serves_and_mounts() {
  local program transport
  need_fuse
  take_the_place_of_usr_local
  for program in sbin/rpcrdmad sbin/mount.rpcrdma bin/rpcrdmactl; do
    expect_match 'the version' "$("/usr/local/$program" --version)" "^${program#*/} [0-9]"
  done
  expect_equal "the unit's commands" \
    "$(grep -oP '^Exec\w+=\K\S+' /usr/local/lib/systemd/system/rpcrdmad.service | xargs)" \
    '/usr/local/sbin/rpcrdmad /usr/local/bin/rpcrdmactl'

  start_server
  expect_only_installed_code "$server_pid"
  make_awkward_files files
  for transport in softrdma tcp; do
    mount -t rpcrdma -o "proto=$transport,logfile=$mount_log" "127.0.0.1:$export_dir" "$mount_dir"
    expect_only_installed_code "$(mount_pid)"
    [[ -d $export_dir/files ]] || cp -r files "$mount_dir/"
    expect_same_tree files "$mount_dir/files"
    unmount_export
    expect_same_tree files "$export_dir/files"
  done
}

if [[ ${1-} == --isolated ]]; then
  exec {installed}<"$2" # It may be under /run, which the harness covers.
  run_tests "$@"
else
  run_tests "${1:?usage: $0 ROOT}/usr/local"
fi
