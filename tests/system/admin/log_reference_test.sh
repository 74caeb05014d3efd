#!/usr/bin/env bash
# Holds the log reference to the code, in both directions.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"

root=$(realpath "$(dirname "$0")/../../..")

# section HEADING: the rows of its tables, those of its subsections included.
section() {
  sed -n "/^## $1\$/,/^## /p" "$root/docs/reference/logs.md" | grep '^| `'
}

quoted_words() {
  grep -oP "(?<=\`)[a-z_0-9]+(?=\`)" | sort -u
}

# Prints "EVENT FILE". An event is a literal that follows its level, or is given to `.event =`.
emitted_events() {
  (cd "$root" && grep -rzoP --include='*.[ch]pp' \
    '(LogLevel::\w+|(?<![."])\blevel),\s*\K"[a-z_0-9]+"|\.event =\K[^,]*' src tools) |
    tr '\n\0' ' \n' | awk -F'"' '{ sub(/:.*/, "", $1); for (i = 2; i < NF; i += 2) print $i, $1 }' | sort -u
}

heading_for() {
  case $1 in
    src/client/*) echo Mounts ;;
    src/server/*) echo 'The server' ;;
    *) echo Connections ;;
  esac
}

test_every_event_is_listed_and_every_listed_event_exists() {
  local event file mistakes=''
  section Events | cut -d'|' -f2 | quoted_words >listed
  emitted_events >emitted
  while read -r event file; do
    grep -qx "$event" listed ||
      mistakes+=$'\n'"$file logs '$event': add a row | \`$event\` | FIELDS | WHEN | under '$(heading_for "$file")'"
  done <emitted
  while read -r event; do
    grep -q "^$event " emitted ||
      mistakes+=$'\n'"no code logs '$event': remove its row, or write the name as a literal after the level"
  done <listed
  [[ -z $mistakes ]] || fail "docs/reference/logs.md and the code differ:$mistakes"
  expect_equal 'the events that are listed twice' "$(section Events | cut -d'|' -f2 | grep -oP '\w+' | sort | uniq -d)" ''
}

test_the_reasons_are_those_of_the_code() {
  diff <(grep -oP 'case Reason::\w+:\s*return "\K\w+' "$root/src/lib/base/names.cpp" | sort) \
    <(section Reasons | cut -d'|' -f2 | quoted_words) ||
    fail 'under "Reasons" in docs/reference/logs.md, add each reason marked < and remove each marked >'
}

test_records_have_only_the_fields_of_their_row() {
  local event field common='^(ts|level|event|msg|conn|peer|local|transport|mountpoint|outage|outage_ms)$'
  launch_server --exports exports --listen={rdma,softrdma,tcp}://127.0.0.1
  mount_export proto=auto
  crash_server
  await_record "$mount_log" connect_failed 2 >/dev/null
  start_server
  await_record "$mount_log" connected 2 >/dev/null
  mkdir unexported "$second_dir"
  expect_error unexported mount.rpcrdma "127.0.0.1:$work/unexported" "$second_dir" -o proto=tcp
  unmount_export "$mount_dir"
  stop_server
  section Events >rows
  jq -r '.event + " " + keys[]' "$server_log" "$mount_log" | sort -u >fields
  while read -r event field; do
    grep "^|[^|]*\`$event\`" rows >row || fail "'$event' has no row in the log reference"
    [[ $field =~ $common ]] || grep -q "\`$field\`" row ||
      fail "add the field \`$field\` to the row of '$event' in docs/reference/logs.md"
  done <fields
}

run_tests "$@"
