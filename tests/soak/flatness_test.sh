#!/usr/bin/env bash
# The soak's rule for flat footprints tells leaks from noise.
set -euo pipefail
# shellcheck source=tests/system/lib.sh
source "$(dirname "$0")/../system/lib.sh"

# expect_verdict STATUS REGEX AWK_PRINT_LIST: of samples n = 1 to 40, each from its name onwards.
expect_verdict() {
  local said status=0
  said=$(awk "BEGIN { for (n = 1; n <= 40; n++) print 10 * n, $3 }" |
    awk -v must_judge=1 -f "$(dirname "$0")/flatness.awk") || status=$?
  expect_match "the verdict on $3" "$status $said" "^$1 .*$2"
}

expect_verdict 0 'resident KiB 9000 to 9000' '"v3 7", 9000 + (n > 30 && n % 2) * 50000, "0 10 2 0"'
expect_verdict 0 'resident KiB 9000 to 9000' '"v3 7", (n <= 10 ? 100 : 9000), "0 10 2 0"'
expect_verdict 1 'resident KiB 12900 to 18900 .GREW' '"v3 7", 9000 + 300 * n, "0 10 2 0"'
expect_verdict 1 'locked KiB [0-9 to]+ .GREW' '"v3 7 9000", 200 * n, "10 2 0"'
expect_verdict 1 'descriptors 11 to 13 .GREW' '"v3 7 9000 0", 10 + int(n / 10), "2 0"'
expect_verdict 1 'threads [0-9 to]+ .GREW' '"rpcrdmad 7 9000 0 60", n, 0'
expect_verdict 0 'resident KiB 9000 to 9000' '"rpcrdmad 7", 9000 + 300 * n, "0 60 20", 300 * n'
expect_verdict 1 '5 samples: too few' '"rpcrdmad", (n > 35 ? 8 : 7), "9000 0 60 20 0"'
