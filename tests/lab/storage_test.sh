#!/usr/bin/env bash
# The server on real file systems and a virtual disk, as the Linux client sees it over RDMA.
# shellcheck source=tests/lab/lab.sh
source "$(dirname "$0")/lab.sh"
# shellcheck source=tests/lab/nfs.sh
source "$(dirname "$0")/nfs.sh"
PATH=$PATH:/usr/sbin

serve_to_linux() {
  use_devices rxe rxe
  start_our_server rdma://192.0.2.2 tcp://192.0.2.2
  mount_linux 192.0.2.2 proto=rdma,mountproto=tcp,mountport=2049
}

# make_image TYPE SIZE FILE [OPTION...]: on the host, which is much quicker at it.
make_image() {
  rm -f "$3"
  truncate --size "$2" "$3"
  "mkfs.$1" -q "${@:4}" "$3" >/dev/null
}

set_acls() {
  cd /mnt
  mkdir directory
  echo secret | tee file long >/dev/null
  chmod 600 file
  setfacl -m u:1000:r file
  setfacl -m d:g:2000:rwx,g:2000:rx directory
  mkdir directory/heir
  : >directory/heir/file
  mkfifo directory/fifo
  # Too long for one RDMA Send, in both directions.
  setfacl -m "$(printf 'u:%d:r,' {3000..3899})u:3900:w" long
  setfacl -k directory
}

show_acls() {
  cd "$1"
  getfacl --numeric file long directory directory/{heir,heir/file,fifo} bare
}

# as UID COMMAND...: on the client.
as() {
  on client setpriv --reuid="$1" --regid="$1" --clear-groups "${@:2}"
}

acls_work_over_rdma() {
  local stored
  on server make_export insecure
  on server sh -c "cd $export_dir; : >bare; : >theirs; setfacl -m u:1001:rw theirs"
  serve_to_linux
  on client set_acls
  stored=$(on server show_acls "$export_dir")
  expect_match 'the long ACL' "$stored" $'user:3899:r--\nuser:3900:-w-'
  expect_match 'the inherited default' "$stored" $'file: directory/heir\n[^/]*default:group:2000:rwx'
  expect_match 'the inherited ACL' "$stored" $'file: directory/heir/file\n[^/]*\ngroup:2000:rwx'
  expect_equal 'directories with a default' "$(grep -c '^default:group:2000' <<<"$stored")" 1
  on client sysctl -q vm.drop_caches=2
  expect_equal "the client's view" "$(on client show_acls "$mount_dir")" "$stored"
  expect_match 'an ACL set on the server' "$(on client getfacl -np "$mount_dir/theirs")" user:1001:rw-

  expect_equal 'what the named user reads' "$(as 1000 cat "$mount_dir/file")" secret
  expect_match 'another user' "$(as 1001 cat "$mount_dir/file" 2>&1)" 'Permission denied'
  on client setfacl -b "$mount_dir/file"
  expect_match 'the user, afterwards' "$(as 1000 cat "$mount_dir/file" 2>&1)" 'Permission denied'
  unmount
  stop_our_server
}

mount_with_quota() {
  modprobe --all loop quota_v2
  cp /lab/run/quota.img /srv/
  mount -o loop,usrquota /srv/quota.img /srv/export
  chmod 777 /srv/export
  xfs_quota -f -x -c 'limit bhard=1m ihard=2 1000' /srv/export
}

a_user_over_quota_is_told() {
  local fill=(dd if=/dev/zero bs=1M count=2 conv=fsync status=none)
  make_image ext4 8M "$lab_dir/quota.img" -O quota
  on server make_export insecure
  on server mount_with_quota
  serve_to_linux
  expect_match 'writing' "$(as 1000 "${fill[@]}" "of=$mount_dir/over" 2>&1)" 'Disk quota exceeded'
  expect_match 'creating' "$(as 1000 touch "$mount_dir"/{a,b} 2>&1)" "/b': Disk quota exceeded"
  as 1001 "${fill[@]}" "of=$mount_dir/within"
  unmount
  stop_our_server
  on server umount "$export_dir"
}

# The tests of the file layer that depend on the file system, with the kernel's handles and with
# indexed ones.
run_storage_tests() {
  local tests='Handles.Survive*:Handles.GoStale*:Files.AListing*/Best:*CreateKeeps*/Best:*ByAcls*/Best'
  modprobe loop
  mkdir -p "/srv/$1"
  [[ $1 == tmpfs ]] || mount -o loop "/lab/run/$1.img" "/srv/$1"
  TMPDIR=/srv/$1 /lab/build/tests/server/vfs/storage_test --gtest_brief=1 --gtest_filter="$tests"
  [[ $1 == tmpfs ]] || umount "/srv/$1"
}

handles_work_on_each_file_system() {
  local type said
  make_image ext4 32M "$lab_dir/ext4.img"
  make_image xfs 300M "$lab_dir/xfs.img"
  make_image btrfs 120M "$lab_dir/btrfs.img"
  for type in ext4 xfs btrfs tmpfs; do
    said=$(on server run_storage_tests "$type") || fail "on $type: $said"
    expect_match "the tests on $type" "$said" 'PASSED  \] [1-9][0-9] tests\.$'
  done
}

# A flush commits a whole journal, and would cover for a missing one before it. So each kind of
# change has a file system of its own, on which it is the last thing to happen.
ext4_parts=(export state write commit create mkdir symlink link rename remove setattr setacl async)

# Prints NAME:OFFSET:SIZE for each file system that it puts on the disk.
make_disk() {
  local name size offset=0 seed=$lab_dir/seed part=$lab_dir/part.img
  mkdir -p "$seed"
  echo old >"$seed/old"
  for name in "${ext4_parts[@]}" xfs btrfs; do
    case $name in
      xfs) size=300 && make_image xfs "${size}M" "$part" ;;
      btrfs) size=120 && make_image btrfs "${size}M" "$part" ;;
      *) size=8 && make_image ext4 "${size}M" "$part" -d "$seed" -E lazy_itable_init=0 ;;
    esac
    dd if="$part" of="$lab_dir/disk.img" bs=1M seek="$offset" conv=sparse status=none
    echo "$name:${offset}M:${size}M"
    offset=$((offset + size))
  done
}

# mount_disk NAME:OFFSET:SIZE...: the export first. Nothing reaches the disk unless it is flushed.
mount_disk() {
  local part name offset size place options
  modprobe --all loop virtio_blk
  wait_until 'the disk' test -b /dev/vda
  sysctl -q vm.dirty_writeback_centisecs=0
  for part in "$@"; do
    IFS=: read -r name offset size <<<"$part"
    options=offset=$offset,sizelimit=$size,X-mount.mkdir
    [[ $name == xfs ]] || options+=,commit=300
    case $name in
      export) place=/srv/export ;;
      state) place=/var/lib/rpcrdma ;;
      *) place=/srv/export/$name ;;
    esac
    mount -o "$options" /dev/vda "$place"
  done
  printf '%s 192.0.2.1(rw,no_root_squash,insecure,%s)\n' /srv/export crossmnt /srv/export/async async >/etc/exports
}

# Holds a file open on each type of file system, so that only its handle can lead to it again.
hold_files() {
  local directory held file files=()
  for directory in . xfs btrfs btrfs/subvolume; do
    echo "$directory" | dd of="/mnt/$directory/held" conv=fsync status=none
    exec {held}<"/mnt/$directory/held"
    files+=("$held")
  done
  : >/lab/run/holding
  read -r </run/go_on
  for file in "${files[@]}"; do
    dd iflag=direct status=none <&"$file"
  done
}

make_changes() {
  cd /mnt
  dd if=/lab/run/data of=write/old bs=1M oflag=direct,dsync conv=notrunc status=none
  dd if=/lab/run/data of=commit/old bs=1M conv=notrunc,fsync status=none
  dd if=/lab/run/data of=async/old bs=1M conv=notrunc,fsync status=none
  : >create/new
  mkdir mkdir/new async/new
  ln -s target symlink/new
  ln link/old link/new
  mv rename/old rename/new
  rm remove/old
  chmod 123 setattr/old
  setfacl -m u:1000:r setacl/old
}

list_lost_changes() {
  local name
  cd /srv/export
  for name in write commit async; do
    cmp -s /lab/run/data "$name/old" || echo "$name/old"
  done
  for name in {create,mkdir,symlink,link,rename,async}/new; do
    [[ -e $name || -L $name ]] || echo "$name"
  done
  [[ ! -e remove/old ]] || echo remove
  [[ $(stat -c %a setattr/old) == 123 ]] || echo setattr
  [[ $(getfacl -n setacl/old) == *user:1000:r--* ]] || echo setacl
}

a_clone_shares_its_blocks() {
  make_image btrfs 120M "$lab_dir/clones.img"
  head -c 1500000 /dev/urandom >"$lab_dir/data"
  on server make_export insecure
  on server sh -c "modprobe --all loop btrfs && mount -o loop /lab/run/clones.img $export_dir"
  on server cp /lab/run/data "$export_dir/original"
  use_devices rxe rxe
  start_our_server rdma://192.0.2.2
  mount_linux 192.0.2.2 vers=4.2,proto=rdma
  on client cp --reflink=always "$mount_dir/original" "$mount_dir/clone"
  on client cmp /lab/run/data "$mount_dir/clone"
  expect_match 'its extents' "$(on server filefrag -v "$export_dir/clone")" shared
  on client umount "$mount_dir"
  stop_our_server
  on server umount "$export_dir"
}

# The `async` export shows that the cut does lose whatever was not flushed. The file systems are
# below a `crossmnt` export, and come back with other device numbers.
a_power_cut_loses_nothing_confirmed() {
  local parts holder devices numbers=(stat -c %d "$export_dir"/{.,xfs})
  mapfile -t parts < <(make_disk)
  head -c 1500000 /dev/urandom >"$lab_dir/data"
  attach_disk server "$lab_dir/disk.img"
  on server mount_disk "${parts[@]}"
  on server sh -c "btrfs -q subvolume create $export_dir/btrfs/subvolume && sync"
  devices=$(on server "${numbers[@]}")
  serve_to_linux
  on client mkfifo /run/go_on
  RPCRDMA_TEST_TIMEOUT=$((RPCRDMA_TEST_TIMEOUT * 6)) on client hold_files >"$lab_dir/held" &
  holder=$!
  wait_until 'the files to be open' test -e "$lab_dir/holding"
  on client make_changes

  cut_power server
  on server sh -c 'modprobe loop && losetup --find /lab/run/part.img'
  on server mount_disk "${parts[@]}"
  expect_equal 'what was lost' "$(on server list_lost_changes)" $'async/old\nasync/new'
  [[ $(on server "${numbers[@]}") != "$devices" ]] ||
    fail 'the device numbers are the same'
  on server use_device rxe
  start_our_server rdma://192.0.2.2 tcp://192.0.2.2
  on client sh -c 'echo >/run/go_on'
  wait "$holder"
  expect_equal 'the held files' "$(<"$lab_dir/held")" $'.\nxfs\nbtrfs\nbtrfs/subvolume'
  on client umount --lazy "$mount_dir"
  stop_our_server
  on server umount --recursive "$export_dir" /var/lib/rpcrdma
}

run_scenarios acls_work_over_rdma a_user_over_quota_is_told handles_work_on_each_file_system \
  a_clone_shares_its_blocks a_power_cut_loses_nothing_confirmed
