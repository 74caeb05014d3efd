#!/usr/bin/env bash
# The figures of real daemons and mounts: in status, and for Prometheus, whose promtool judges them.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"

root=$(realpath "$(dirname "$0")/../../..")
rules=$root/systemd/rpcrdma.rules.yml
# Installing Prometheus would start a service, so it is only unpacked: here, where there is a network.
programs=$("$root/tests/lab/prepare" promtool) || skip 'promtool could not be fetched'
PATH=$programs:$PATH

# http_reply PORT REQUEST_LINE
http_reply() {
  local socket
  exec {socket}<>"/dev/tcp/127.0.0.1/$1"
  cat <<<"$2"$'\r\n\r' >&"$socket"
  cat <&"$socket"
  exec {socket}<&-
}

# scrape PORT: the body.
scrape() {
  http_reply "$1" $'GET /metrics HTTP/1.1\r\nHost: localhost' | sed '1,/^\r$/d'
}

# scrape_all_responding PORT FILE: for wait_until, since a process that answers late is left out.
scrape_all_responding() {
  scrape "$1" >"$2"
  ! grep -q '^rpcrdma_.*_responding.* 0$' "$2"
}

# expect_samples FILE LINE...
expect_samples() {
  local line
  for line in "${@:2}"; do
    grep -qxF "$line" "$1" || fail "no '$line' among: $(grep -v '^#\|_bucket' "$1")"
  done
}

test_promtool_accepts_the_metrics_of_a_daemon_and_its_mounts() {
  local odd=$work/$'a "b"\\\n\e[2J\xff' exporter name
  local labels="mountpoint=\"$mount_dir\",source=\"127.0.0.1:$export_dir\""
  launch_server --exports exports --listen={softrdma,tcp}://127.0.0.1 --metrics 127.0.0.1:9520
  mkdir "$odd"
  mount_export proto=softrdma,vers=3
  mount_export proto=tcp 127.0.0.1 "$odd"
  mkdir "$mount_dir"/{1,2,3}
  scrape 9520 >daemon.prom
  promtool check metrics <daemon.prom
  expect_samples daemon.prom 'rpcrdma_server_operation_duration_seconds_count{operation="MKDIR"} 3' \
    'rpcrdma_server_connections{transport="softrdma"} 1' \
    'rpcrdma_server_listener_up{url="tcp://127.0.0.1:2049"} 1'

  rpcrdmactl metrics --listen 127.0.0.1:9521 >exporter.out &
  exporter=$!
  wait_until 'the exporter' grep -q serving exporter.out
  wait_until 'every process to answer the exporter' scrape_all_responding 9521 all.prom
  promtool check metrics <all.prom
  expect_samples all.prom "rpcrdma_mount_up{$labels} 1" \
    "rpcrdma_mount_operation_duration_seconds_bucket{$labels,operation=\"MKDIR\",le=\"+Inf\"} 3"
  expect_equal 'the number of mounts' "$(grep -c '^rpcrdma_mount_up{' all.prom)" 2
  expect_error 'in use.*another' rpcrdmactl metrics --listen 127.0.0.1:9521
  stop_server
  wait_until 'the stopped daemon to show' eval 'scrape 9521 | grep -x "rpcrdma_server_responding 0"'
  start_server
  kill -TERM "$exporter"
  wait "$exporter"

  while read -r name; do
    grep -qP "\`(rpcrdma_\w+_)?${name#rpcrdma_*_}\`" "$root/docs/reference/metrics.md" || fail "add $name to docs/reference/metrics.md"
  done < <(grep -oP '^# TYPE \K\w+' all.prom)
  while read -r name; do
    grep -q "^${name}[ {]" all.prom || fail "the rules use $name, which nothing exports"
  done < <(grep -oP 'rpcrdma_\w+' "$rules")

  unmount_export "$odd"
  crash_server
  wait_until 'the mount to be down' mount_is '.state == "down"'
  as_user 1001 rpcrdmactl metrics >down.prom
  promtool check metrics <down.prom
  expect_samples down.prom 'rpcrdma_server_responding 0' "rpcrdma_mount_up{$labels} 0"
  start_server
  expect_equal 'what listens for scrapes by default' "$(ss -Hltn 'sport = :9520')" ''
}

test_only_a_scrape_gets_metrics() {
  local silent
  launch_server --exports exports --listen tcp://127.0.0.1 --metrics 127.0.0.1:9520
  exec {silent}<>/dev/tcp/127.0.0.1/9520
  expect_match 'the reply' "$(http_reply 9520 'GET / HTTP/1.1')" '^HTTP/1.1 404 .*GET /metrics$'
  expect_match 'the reply' "$(http_reply 9520 'POST /metrics HTTP/1.1')" '^HTTP/1.1 405 '
  expect_match 'the reply' "$(http_reply 9520 $'\xff\e')" '^HTTP/1.1 400 '
  expect_match 'the reply' "$(http_reply 9520 'HEAD /metrics HTTP/1.1')" $'^HTTP/1.1 200 .*close\r\n\r$'
  expect_match 'the reply' "$(http_reply 9520 'GET /metrics?x=1 HTTP/1.0')" 'rpcrdma_server_responding 1'
  exec {silent}<&-
}

test_promtool_accepts_the_rules_and_they_fire() {
  promtool check rules --lint-fatal "$rules"
  cat >cases.yml <<END
rule_files: [$rules]
tests:
  - interval: 1m
    input_series:
      - {series: 'rpcrdma_mount_up{mountpoint="/lost"}', values: 1x10 0x20}
      - {series: 'rpcrdma_mount_up{mountpoint="/blip"}', values: 1x14 0 1x15}
      - {series: 'rpcrdma_mount_log_records_total{event="write_failed"}', values: _x12 1x18}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="RpcrdmaMountDown"}', value: 1}
          - {labels: '{alertname="RpcrdmaMountWriteFailed"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 29m
        exp_samples: [{labels: '{alertname="RpcrdmaMountDown"}', value: 1}]
END
  TMPDIR=$work promtool test rules cases.yml
}

# Watches the status across one more RMDIR, and leaves the first showing that has it in $showing. It
# fails if the mount ever answered late, since the next rates then count from the mount's start.
watch_one_rmdir() {
  local watcher counted
  rmdirs=$((rmdirs + 1))
  counted="\"RMDIR\":{\"calls\":$rmdirs,"
  mkdir "$export_dir/removed$rmdirs"
  : >watched
  rpcrdmactl status "$mount_dir" --json --interval 0.1 >watched &
  watcher=$!
  wait_until 'a showing' grep -q MKDIR watched
  rmdir "$mount_dir/removed$rmdirs" || fail 'rmdir failed'
  wait_until 'a showing of the RMDIR' grep -qF "$counted" watched
  kill -TERM "$watcher"
  wait "$watcher" || true
  showing=$(grep -m 1 -F "$counted" watched)
  ! grep -q unresponsive watched
}

test_status_counts_and_times_each_operation() {
  local rmdirs=0 showing
  start_server
  mount_export proto=softrdma,vers=3
  mkdir "$mount_dir"/{1,2,3}
  head -c 3000000 /dev/zero >"$mount_dir/file"
  expect_json "$(ask_status --json | jq -c '[.daemon, .mounts[0]] | map(.operations)')" \
    'all(.MKDIR.calls == 3 and .MOUNT_MNT.calls == 1 and .WRITE.argument_bytes > 3000000)' \
    'all(.MKDIR | .calls_per_second > 0 and 0 < .p50_ms and .p50_ms <= .p90_ms and .p90_ms <= .p99_ms)'
  ask_status "$mount_dir" | tee text
  expect_equal 'the number of widths in the table' \
    "$(sed -n '/OPERATION/,/WRITE/p' text | awk '{ print length }' | sort -u | wc -l)" 1

  wait_until 'a watch with no late answer' watch_one_rmdir
  expect_json "$(jq -c '.mounts[0]' <<<"$showing")" '.operations.RMDIR.p50_ms > 0' \
    '.operations.RMDIR.calls_per_second * .interval_ms | . > 990 and . < 1010' \
    '.operations.MKDIR | .calls == 3 and .calls_per_second == 0 and .p50_ms == null'
}

test_private_operations_have_names() {
  start_server
  touch "$export_dir"/{1..20}
  mount_export proto=softrdma
  ls -l "$mount_dir" >/dev/null
  rpcrdmactl doctor softrdma://127.0.0.1 >/dev/null
  expect_json "$(ask_status --json | jq -c '[.daemon, .mounts[0]] | map(.operations)')" \
    'all(.FIND_PLAIN.calls > 0 and (keys | all(test("^[A-Z_]+$"))))' '.[0] | .PROBE_SOURCE and .PROBE_SINK'
  wait_until 'the metrics to show it' metrics_match 'operation="FIND_PLAIN"'
}

test_colour_is_only_for_a_terminal_that_wants_it() {
  need script
  start_server
  export TERM=xterm NO_COLOR=''
  expect_match 'the text on a terminal' "$(wait_until 'a status' script -qec 'rpcrdmactl status' /dev/null)" \
    $'\e\\[32mup'
  {
    ask_status
    rpcrdmactl logs
    NO_COLOR=1 wait_until 'a status' script -qec 'rpcrdmactl status' /dev/null
    TERM=dumb script -qec 'rpcrdmactl logs' /dev/null
    script -qec 'rpcrdmactl status --json; rpcrdmactl report -o -' /dev/null
  } >plain
  ! grep $'\e' plain || fail 'there is an escape sequence where none belongs'
}

run_tests "$@"
