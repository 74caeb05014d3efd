# shellcheck shell=bash
# For tests that go through mount(8), umount(8) and /etc/fstab. Source it in place of harness.sh.
# shellcheck source=tests/system/harness.sh
source "$(dirname "${BASH_SOURCE[0]}")/harness.sh"

share=127.0.0.1:$export_dir

# Lays our helpers over /sbin, and an empty fstab and the user 1000 over /etc, for this test alone.
install_helpers() {
  local name
  need_fuse
  mkdir -p over/{sbin,etc}
  for name in mount.rpcrdma {mount,umount}.fuse.rpcrdma; do
    ln -s "$work/bin/$name" over/sbin/
  done
  cp hosts nsswitch.conf over/etc/
  printf '%s\n' root:x:0:0::/:/bin/sh user:x:1000:1000::/:/bin/sh >over/etc/passwd
  touch fstab over/etc/fstab
  cover_sbin "$work/over/sbin"
  mount -t overlay -o "ro,lowerdir=$work/over/etc:/etc" overlay /etc
  mount --bind fstab /etc/fstab
}

# Gives /dev/fuse the mode that udev gives it, for this test alone.
open_fuse_to_users() {
  need fusermount3
  mknod -m 666 fuse c 10 229
  mount --bind fuse /dev/fuse
}

# write_fstab OPTIONS [SOURCE [MOUNT_POINT]]
write_fstab() {
  printf '%s %s rpcrdma %s 0 0\n' "${2:-$share}" "${3:-$mount_dir}" "$1" >fstab
}

# mount_line OPTIONS [SOURCE]: mounts it from fstab. All that mount(8) said is left in $said.
mount_line() {
  write_fstab "$@"
  said=$(mount -v "$mount_dir" 2>&1) || fail "\`$1\` did not mount: $said"
}

# expect_exit STATUS REGEX COMMAND...: what it says must match.
expect_exit() {
  local status=0 output
  output=$("${@:3}" 2>&1) || status=$?
  expect_equal "the exit status of \`${*:3}\` ($output)" "$status" "$1"
  expect_match "what \`${*:3}\` said" "$output" "$2"
}

# refused_line STATUS REGEX OPTIONS [SOURCE]
refused_line() {
  write_fstab "${@:3}"
  expect_exit "$1" "$2" timeout 30 mount "$mount_dir"
  expect_mounts 0
}

count_mounts() {
  grep -c ' fuse\.rpcrdma ' /proc/self/mounts || true
}

has_mounts() {
  (($(count_mounts) == $1))
}

expect_mounts() {
  expect_equal 'the number of mounts' "$(count_mounts)" "$1"
}

# expect_flags REGEX: the kernel's own flags of the mount.
expect_flags() {
  expect_match "the mount's flags" "$(findmnt -no OPTIONS --mountpoint "$mount_dir")" "$1"
}
