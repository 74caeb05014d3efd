# shellcheck shell=bash
# What the two forms of the memreg benchmark share.

# footprint: in KiB, the daemon's resident memory, what it has registered, and the memory that the
# whole machine's kernel cannot reclaim. It runs where the daemon does.
footprint() {
  local status pid registered
  status=$(ask_status --json)
  read -r pid registered < <(jq -r '.daemon | "\(.pid) \(.memory.registered_bytes)"' <<<"$status")
  awk -v registered="$registered" '
    /^(RssAnon|RssShmem):/ { resident += $2 }
    /^(SUnreclaim|VmallocUsed):/ { kernel += $2 }
    END { print resident, registered / 1024, kernel }' "/proc/$pid/status" /proc/meminfo
}

# report_growth CONNECTIONS BEFORE AFTER: each is a footprint.
report_growth() {
  awk -v count="$1" '{
    printf "each of %d idle connections costs the server, in KiB: %.0f resident, %.0f registered, %.0f in the kernel\n",
      count, ($4 - $1) / count, ($5 - $2) / count, ($6 - $3) / count
  }' <<<"$2 $3"
}
