#!/usr/bin/env bash
# The daemon's status shows what its NFSv4 clients hold. A lock under a delegation is not the server's to
# show, so these mounts ask for none.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"

test_a_client_its_open_and_its_lock_are_listed() {
  local status
  start_server
  mount_export vers=4.2,proto=softrdma,delegations=0
  exec 8>"$mount_dir/held"
  flock 8
  status=$(ask_status --json)
  expect_json "$status" '.daemon.operations.LOCK.calls >= 1'
  expect_json "$status" '.daemon.nfs4 | .client_count == 1 and .clients[0].minor_version == 2'
  expect_json "$status" '.daemon.nfs4.opens | length == 1 and .[0].name == "held"'
  expect_json "$status" \
    ".daemon.nfs4.locks == [{client: 1, inode: $(stat -c %i "$export_dir/held"),
                             name: \"held\", type: \"write\", first: 0}]"
  expect_match 'the text' "$(ask_status)" 'clients 1, opens 1, locks 1.*write +0 +- +1 +[0-9]+ +held'
  exec 8>&-
}

test_a_reload_that_bars_a_client_ends_its_lock() {
  start_server
  mount_export vers=4.2,proto=tcp,delegations=0
  exec 8>"$mount_dir/held"
  flock 8
  cp exports exports.before
  : >exports
  rpcrdmactl exports --reload >/dev/null
  await_record "$server_log" lock_revoked >/dev/null
  expect_json "$(ask_status --json)" '.daemon.nfs4.lock_count == 0'
  mv exports.before exports
  rpcrdmactl exports --reload >/dev/null
  exec 8>&-
}

run_tests "$@"
