# shellcheck shell=bash
# The Debian 12 packages that the project uses, and how the scripts get them. Source this file.
#
# No package named here starts a service. Those that would, such as the kernel's NFS server and
# rpcbind, are unpacked for the tests by tests/lab/prepare and never installed.

# shellcheck disable=SC2034  # The lists are for the scripts that source this file.
{
  product_packages=(
    g++ cmake ninja-build ccache pkgconf fuse3
    libboost-dev libcli11-dev libfmt-dev libibverbs-dev libisal-dev liblmdb-dev libmount-dev
    librdmacm-dev libsodium-dev libspdlog-dev libsystemd-dev libtirpc-dev nlohmann-json3-dev
  )
  test_packages=(
    clang-19 libclang-rt-19-dev llvm-19
    libfuse3-dev libgtest-dev libgmock-dev libnfs-dev libnfs-utils rpcsvc-proto
    acl attr dpkg-dev e2fsprogs file git iproute2 jq libwrap0 make mandoc netbase nftables perl procps python3 rpm
    libglib2.0-0 libnl-genl-3-200 libsnmp40
    rsync tshark valgrind
  )
  lab_packages=(
    qemu-system-x86 ibverbs-providers kmod xz-utils libelf1
    btrfs-progs systemd xfsprogs
    # For the benchmarks. The guests run from this /usr, so nothing is installed once they have booted.
    perftest
  )
  lint_packages=(clang-format-19 clang-tidy-19 mypy shellcheck)
}

# Whether as_root can work. It may ask for the user's password.
can_be_root() {
  ((EUID == 0)) || { command -v sudo >/dev/null && sudo true; }
}

# as_root COMMAND...
as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

refresh_package_lists() {
  as_root apt-get -qq update
}

# install_missing PACKAGE...: leaves apt alone, and needs no root, if all are there already.
install_missing() {
  local package missing=()
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian, so check that you have the equivalents of: $*" >&2
    return 0
  fi
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status} ' "$package" 2>/dev/null) =~ (^| )installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  if ! can_be_root; then
    echo "Packages are missing. As root, run: apt-get install ${missing[*]}" >&2
    return 1
  fi
  echo "Installing ${missing[*]}"
  refresh_package_lists &&
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 install \
      --no-install-recommends --no-remove "${missing[@]}" </dev/null >/dev/null
}
