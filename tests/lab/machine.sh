# shellcheck shell=bash
# The guests as QEMU processes: starting and ending them, and the two ways to talk to one.
# Part of lab.sh, which sets the variables used here.
# shellcheck disable=SC2154

declare -A qemu_pids=() relay_pids=()

# What is taken away is slow to emulate. Fast string instructions, for one, go a byte at a time.
guest_processor=max,-la57,-avx,-avx2,-erms,-smap,-smep,-pku,-pks
guest_kernel_options=(
  console=ttyS0 quiet panic=-1 tsc=reliable no_timer_check
  mitigations=off nokaslr cryptomgr.notests init_on_alloc=0 rodata=off noreplace-smp
  # A guest counts the host's cycles. Left to time them itself on a busy host, it can get a clock
  # that is many times too fast. BogoMIPS are twice their rate in MHz.
  "tsc_early_khz=$(awk '$1 == "bogomips" { printf "%d", $3 * 500; exit }' /proc/cpuinfo)"
  norandmaps # QEMU would translate each library again at each new address.
  acpi=noirq # Interpreting ACPI's table of interrupts would take a third of the boot.
)

make_initramfs() {
  local tree=$lab_dir/initramfs
  mkdir -p "$tree/bin"
  cp "$lab_cache"/early/*.ko "$lab_source/tests/lab/guest/init" "$tree/"
  cp "$lab_cache/early/busybox" "$tree/bin/"
  (cd "$tree" && find . | bin/busybox cpio -o -H newc -R 0:0 2>/dev/null) >"$lab_dir/initramfs.cpio"
}

# start_qemu GUEST: the server listens on the cable's socket, so it has to start first.
start_qemu() {
  local guest=$1 dir=$lab_dir/$1 listens=off mac=52:54:00:00:00:01 shares=() share
  local second_cable=()
  [[ $guest == client ]] || listens=on mac=52:54:00:00:00:02
  for share in usr=/usr etc=/etc "cache=$lab_cache" "source=$lab_source" "build=$lab_build"; do
    share=${share//,/,,}
    shares+=(-virtfs "local,mount_tag=${share%%=*},path=${share#*=},security_model=none,multidevs=remap,readonly=on")
  done
  if ((lab_cables == 2)); then
    second_cable=(-netdev "stream,id=cable2,server=$listens,addr.type=unix,addr.path=$lab_dir/cable2"
      -device "virtio-net-pci,netdev=cable2,romfile=,mac=${mac/00:00:00/00:00:01}")
  fi
  # One processor, because QEMU 7.2's emulation of two races with the kernel's patching of its code.
  # The death signal covers the one exit that no trap sees, SIGKILL.
  setpriv --pdeathsig KILL qemu-system-x86_64 -name "$guest" \
    -accel tcg -cpu "$guest_processor" -smp 1 -m 1536M -nodefaults -display none -no-reboot \
    -kernel "$lab_cache/vmlinuz" -initrd "$lab_dir/initramfs.cpio" \
    -append "${guest_kernel_options[*]} lab_guest=$guest" \
    -serial "file:$dir/logs/console" -qmp "pipe:$dir/monitor" \
    -device virtio-serial-pci -chardev "pipe,id=agent,path=$dir/agent" \
    -device virtserialport,chardev=agent,nr=1 \
    -netdev "stream,id=cable,server=$listens,addr.type=unix,addr.path=$lab_dir/cable" \
    -device "virtio-net-pci,netdev=cable,romfile=,mac=$mac" -chardev null,id=void \
    "${second_cable[@]}" -chardev null,id=void2 \
    -virtfs "local,mount_tag=run,path=$lab_dir,security_model=none" "${shares[@]}" \
    </dev/null >"$dir/logs/qemu" 2>&1 &
  qemu_pids[$guest]=$!
}

# relay_answers GUEST: passes each of the agent's answers to the job that waits for it. When the
# guest ends, every job still waiting is told so.
relay_answers() {
  local dir=$lab_dir/$1 name status answer
  while read -r name status; do
    echo "$status" 1<>"$dir/jobs/$name/answer"
  done <"$dir/agent.out"
  touch "$dir/ended"
  for answer in "$dir"/jobs/*/answer; do
    echo ended 1<>"$answer"
  done
}

# start_guest GUEST
start_guest() {
  local dir=$lab_dir/$1
  rm -rf "$dir"
  mkdir -p "$dir"/{daemons,logs,jobs/boot}
  mkfifo "$dir"/{agent,monitor}.{in,out} "$dir/jobs/boot/answer"
  start_qemu "$1"
  relay_answers "$1" &
  relay_pids[$1]=$!
}

start_guests() {
  local client_answer server_answer
  rm -f "$lab_dir"/cable{,2}
  start_guest server
  exec {server_answer}<>"$lab_dir/server/jobs/boot/answer"
  wait_until "the server's end of the cable" test -S "$lab_dir/cable"
  ((lab_cables == 1)) || wait_until 'its end of the second cable' test -S "$lab_dir/cable2"
  start_guest client
  exec {client_answer}<>"$lab_dir/client/jobs/boot/answer"

  await_answer server "$server_answer" 'its boot'
  await_answer client "$client_answer" 'its boot'
  exec {server_answer}>&- {client_answer}>&-
  monitor server '{"execute": "qmp_capabilities"}'
  monitor client '{"execute": "qmp_capabilities"}'
}

# A guest keeps nothing, so there is nothing to shut down.
end_guests() {
  local pids=("${qemu_pids[@]}" "${relay_pids[@]}")
  ((${#pids[@]} > 0)) || return 0
  {
    kill -KILL "${pids[@]}" || true
    wait "${pids[@]}" || true
  } 2>/dev/null
  qemu_pids=() relay_pids=()
}

# await_answer GUEST DESCRIPTOR WHAT: returns the job's exit status.
await_answer() {
  local status=ended
  [[ -e $lab_dir/$1/ended ]] || read -r -t "$RPCRDMA_TEST_TIMEOUT" -u "$2" status ||
    fail "the $1 did not finish $3 within $RPCRDMA_TEST_TIMEOUT s"
  [[ $status != ended ]] || fail "the $1 went down during $3"
  return "$status"
}

# monitor GUEST JSON: runs one command of the QEMU Machine Protocol.
monitor() {
  local line
  echo "$2" 1<>"$lab_dir/$1/monitor.in"
  while read -r -t "$RPCRDMA_TEST_TIMEOUT" line; do
    case $line in
      '{"return"'*) return 0 ;;
      '{"error"'*) fail "QEMU refused $2: $line" ;;
    esac
  done <>"$lab_dir/$1/monitor.out"
  fail "QEMU did not answer $2"
}
