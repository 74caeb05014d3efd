# Judges the soak's samples by the rule in docs/dev/testing.md, and exits 1 if anything grew, or if
# must_judge is 1 and a process has too few.
# A line is: SECONDS NAME PID RESIDENT_KIB LOCKED_KIB DESCRIPTORS THREADS CACHED_REPLIES_KIB

BEGIN {
  fewest_samples = 3
  split("resident KiB,locked KiB,descriptors,threads", title, ",")
  split("4096 2048 1 1", mount_allowance, " ")
  # The daemon keeps files open, and workers waiting, for a while after their last use.
  split("4096 2048 16 8", daemon_allowance, " ")
}

!($2 in pid) { names[++processes] = $2 }

# Only a process's last life counts.
pid[$2] != $3 { pid[$2] = $3; count[$2] = 0 }

{
  n = ++count[$2]
  time[$2, n] = $1
  # The reply cache fills for hours, up to its limit, and takes as much memory as its file does.
  value[$2, n, 1] = $4 - $8
  for (kind = 2; kind <= 4; kind++) value[$2, n, kind] = $(kind + 3)
}

# Work in progress lifts single samples, and a leak lifts them all.
function lower_quartile(name, kind, first, last,    sorted, size, n, at) {
  for (n = first; n <= last; n++) {
    for (at = ++size; at > 1 && sorted[at - 1] > value[name, n, kind]; at--) sorted[at] = sorted[at - 1]
    sorted[at] = value[name, n, kind]
  }
  return sorted[int((size + 3) / 4)]
}

# The first quarter warms up. The second is compared with the last.
function judge(name,    quarter, kind, early, late, line) {
  quarter = int(count[name] / 4)
  line = sprintf("%-9s %5d s, %3d samples:", name, time[name, count[name]] - time[name, 1], count[name])
  if (quarter < fewest_samples) {
    failed = failed || must_judge
    return line " too few to judge"
  }
  for (kind = 1; kind <= 4; kind++) {
    early = lower_quartile(name, kind, quarter + 1, 2 * quarter)
    late = lower_quartile(name, kind, count[name] - quarter + 1, count[name])
    line = line sprintf("%s %s %d to %d", kind > 1 ? "," : "", title[kind], early, late)
    if (late > early + (name == "rpcrdmad" ? daemon_allowance[kind] : mount_allowance[kind])) {
      line = line " (GREW)"
      failed = 1
    }
  }
  return line
}

END {
  for (process = 1; process <= processes; process++) print judge(names[process])
  exit failed
}
