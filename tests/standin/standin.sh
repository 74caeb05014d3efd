# shellcheck shell=bash
# The stand-in device, for shell tests: see docs/dev/standin.md. Sourcing this only defines functions.

# standin_start BIN_DIRECTORY [FABRIC_DIRECTORY]: makes an empty fabric, by default in /dev/shm.
standin_start() {
  standin_bin=$(realpath -e "$1")
  # For a shell behind setpriv or unshare: under a sanitizer, only our programs can load the stand-in.
  export standin_bin
  export -f standin_exec
  export RPCRDMA_STANDIN_FABRIC=${2:-$(mktemp -d /dev/shm/standin.XXXXXX)}
  mkdir -p "$RPCRDMA_STANDIN_FABRIC"
  chmod 777 "$RPCRDMA_STANDIN_FABRIC"
}

standin_finish() {
  rm -rf "${RPCRDMA_STANDIN_FABRIC:?}"
}

# standin_exec PROFILE ADDRESSES COMMAND...: the shell becomes COMMAND, on that host. So after
# `standin_exec ... &`, $! is the program itself.
standin_exec() {
  # GCC's ASan is a shared library, and objects to anything that is loaded before it.
  RPCRDMA_STANDIN_PROFILE=$1 RPCRDMA_STANDIN_ADDRESSES=$2 LD_PRELOAD=$standin_bin/standin.so \
    ASAN_OPTIONS=${ASAN_OPTIONS-}:verify_asan_link_order=0 exec "${@:3}"
}

# standin_run PROFILE ADDRESSES COMMAND...
standin_run() {
  (standin_exec "$@")
}

# standin COMMAND TARGET: cut, restore, port-down and the rest.
standin() {
  "$standin_bin/standin_ctl" "$@"
}

# standin_counter TARGET REGEX: the sum of the counters whose whole name matches.
standin_counter() {
  standin counters "$1" | pattern="^($2) [0-9]+\$" \
    awk '$0 ~ ENVIRON["pattern"] { sum += $NF } END { printf "%.0f\n", sum }'
}
