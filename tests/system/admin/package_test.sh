#!/usr/bin/env bash
# What is installed and packed, and that the manual and the completion keep up with the programs.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"

packaging=$(realpath "$(dirname "$0")/../../../tools/packaging")
# A test runs as `FILE --isolated BUILD_DIRECTORY NAME`.
built=${2-}

# pack GENERATOR [OPTION...]: into packages/.
pack() {
  cpack --config "$built/CPackConfig.cmake" -B "$work/packages" -G "$@" >logs/cpack 2>&1
}

# serve_and_mount_from PREFIX: with the build directory out of sight.
serve_and_mount_from() {
  mount -t tmpfs hidden "$built"
  PATH=$1/bin:$1/sbin:${PATH#"$work/bin:"}
  start_server
  mount_export proto=softrdma
  echo installed >"$mount_dir/file"
  expect_equal 'the file' "$(<"$export_dir/file")" installed
  expect_match "the server's library" "$(<"/proc/$server_pid/maps")" "$1/lib[^ ]*/librpcrdma.so"
}

test_an_install_serves_from_any_prefix() {
  local component
  for component in runtime library; do
    cmake --install "$built" --prefix prefix --component "$component" >/dev/null
  done
  expect_equal "the unit's commands" "$(grep -oP '^Exec\w+=\K\S+' prefix/lib/systemd/system/rpcrdmad.service | xargs)" \
    "$work/prefix/sbin/rpcrdmad $work/prefix/bin/rpcrdmactl"
  serve_and_mount_from "$work/prefix"
}

test_the_deb_is_laid_out_as_debian_expects() {
  local path
  need dpkg-shlibdeps file
  pack DEB
  dpkg-deb --raw-extract packages/rpcrdma_*.deb root
  for path in bin/rpcrdmactl sbin/{rpcrdmad,mount.rpcrdma} lib/systemd/system/rpcrdmad.service \
    share/man/{man1/rpcrdmactl.1,man5/rpcrdmad.conf.5,man8/{rpcrdmad,mount.rpcrdma}.8}.gz \
    share/bash-completion/completions/rpcrdma{d,ctl} share/doc/rpcrdma/examples/rpcrdma.rules.yml \
    share/doc/rpcrdma/docs/{install,reference/logs,dev/testing}.md; do
    [[ -s root/usr/$path ]] || fail "the package lacks /usr/$path"
  done
  while read -r path; do
    [[ -s root$path ]] || fail "a manual page refers to $path, which the package lacks"
  done < <(grep -rhoP '/usr/share/doc/\S+' "$packaging/man")
  expect_equal 'the files that an upgrade keeps' "$(<root/DEBIAN/conffiles)" "$(cd root && find etc -type f -printf '/%p\n' | sort)"
  expect_match 'the dependencies' "$(grep ^Depends: root/DEBIAN/control)" ' fuse3.* libibverbs1 '
  ! dpkg-deb --contents packages/rpcrdma_*.deb | grep -vE '^(l.{9}|[-d]rw.r-.r-.) root/root' ||
    fail 'those have the wrong owner or mode'
  expect_equal 'the libraries' "$(find root/usr/lib -name '*.so.[0-9]' -xtype f -printf '%f\n' | sort | xargs)" \
    'librpcrdma-tirpc.so.0 librpcrdma.so.2'
  dpkg-deb --extract packages/rpcrdma-dev_*.deb development
  for path in rpcrdma.hpp tirpc.h rpcrdma-config.cmake librpcrdma{,-tirpc}.so rpcrdma{,-tirpc}.pc; do
    [[ -n $(find development -name "$path") ]] || fail "the development package lacks $path"
  done
  expect_match 'the exports' "$(rpcrdmad --check --exports root/etc/rpcrdma/exports)" '^# .* exports nothing'
}

test_the_rpm_keeps_settings_and_owns_no_system_directory() {
  local query=(rpm --dbpath "$work/rpmdb" --query --package)
  need rpmbuild
  pack RPM -D CPACK_RPM_COMPRESSION_TYPE=gzip
  query+=(packages/rpcrdma-[0-9]*.rpm)
  expect_equal 'the files that an upgrade keeps' \
    "$("${query[@]}" --queryformat '[%{FILEFLAGS:fflags} %{FILENAMES}\n]' | sed -n 's/^cn //p')" \
    "$(<"$packaging/debian/conffiles")"
  expect_equal "others' directories" "$("${query[@]}" --list | grep -vE 'rpcrdma|build-id' || true)" ''
  expect_match 'the scripts' "$("${query[@]}" --scripts)" 'try-restart.*disable --now'
  expect_equal 'the packages that say that they are untested' \
    "$("${query[@]}" packages/rpcrdma-devel-*.rpm --info | grep -c untested)" 2
}

# Prints the flags that the text on standard input defines, in a list that is indented.
defined_flags() {
  perl -nle 'next unless /^ +-/; print for /(?:^ +|, ?|   )(--?[a-zA-Z][a-z-]*)/g' | sort -u
}

# page NAME: as plain text with no line broken.
page() {
  mandoc -T ascii -O width=999 "$packaging/man/$1" | sed 's/.\x08//g'
}

# section TITLE: of the page on standard input. That of a command is titled with its name.
section() {
  awk -v title="$1" '/^(   )?[^ ]/ { inside = $1 == title; next } inside'
}

commands() {
  rpcrdmactl --help | sed -nE '/^Subcommands:/,/^$/ s/^  ([a-z]+).*/\1/p' | sort
}

test_the_manual_has_the_real_flags() {
  local command common program
  need mandoc
  mandoc -T lint -W warning "$packaging"/man/{rpcrdma*,mount.rpcrdma.8}
  for program in rpcrdmad rpcrdmactl mount.rpcrdma; do
    expect_match "the help of $program" "$("$program" --help)" Examples:
    expect_match "the version of $program" "$("$program" --version)" "^$program [0-9]+\.[0-9]+\.[0-9]+\$"
  done

  expect_equal 'the flags of rpcrdmad' \
    "$({ page rpcrdmad.8 && page rpcrdmad.conf.5 | section KEYS | sed -E 's/^ {7}([a-z])/ --\1/'; } | defined_flags)" \
    "$(rpcrdmad --help | defined_flags)"

  expect_equal 'the flags of mount.rpcrdma' "$({ echo ' -o' && page mount.rpcrdma.8; } | defined_flags)" \
    "$(mount.rpcrdma --help | defined_flags)"
  expect_equal 'the mount options' "$(page mount.rpcrdma.8 | grep -oE '\b[a-z]+=' | sort -u)" \
    "$(mount.rpcrdma --help | grep -oE '\b[a-z]+=' | sort -u)"

  expect_equal 'the commands' "$(page rpcrdmactl.1 | grep -oP '^   \K[a-z]+' | sort)" "$(commands)"
  common=$(page rpcrdmactl.1 | section OPTIONS | defined_flags)
  for command in $(commands); do
    expect_match "the help of rpcrdmactl $command" "$(rpcrdmactl "$command" --help)" Examples:
    expect_equal "the flags of rpcrdmactl $command" "$(page rpcrdmactl.1 | section "$command" | defined_flags)" \
      "$(rpcrdmactl "$command" --help | defined_flags | comm -23 - <(echo "$common"))"
  done
}

# completions WORD...: what Tab offers for the last of them.
completions() {
  COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)) COMPREPLY=()
  "$(complete -p "$1" | cut -d' ' -f3)" "$1" "${*: -1}" "${*: -2:1}" || true
  printf '%s\n' "${COMPREPLY[@]}" | sort -u
}

test_completion_offers_the_real_flags() {
  local command
  # shellcheck source=tools/packaging/completion.bash
  source "$packaging/completion.bash"
  expect_equal 'commands' "$(completions rpcrdmactl '')" "$(commands)"
  for command in rpcrdmad mount.rpcrdma 'rpcrdmactl '{status,ping}; do
    # shellcheck disable=SC2086  # It may be two words.
    expect_equal "the flags of $command" "$(completions $command -)" "$($command --help | defined_flags)"
  done
  expect_equal 'flags' "$(completions rpcrdmad --log-f | xargs)" '--log-file --log-format'
  expect_equal 'a level' "$(completions rpcrdmad --log-level w)" warn
  expect_equal 'a file' "$(completions rpcrdmad --config nss)" nsswitch.conf
  expect_equal 'a URL' "$(completions rpcrdmactl ping s)" softrdma://
  expect_equal 'a mount option' "$(completions mount.rpcrdma -o ro,memr)" ro,memreg=
  mkdir 'my data'
  start_server
  mount_export proto=tcp 127.0.0.1 "$work/my data"
  expect_equal 'a mount point' "$(completions rpcrdmactl status /run/t)" "$work/my\\ data"
  unmount_export "$work/my data"
}

run_tests "$@"
