#!/usr/bin/env bash
# The work on small files that tests/bench/compare times, and tests/bench/small_files_lab.sh counts.
#
#   works.sh inputs INPUTS FILES           makes what every work starts from
#   works.sh prepare INPUTS WORK DIRECTORY  on the server, in a new directory
#   works.sh run INPUTS WORK DIRECTORY      through a mount; prints the microseconds that it took
#   works.sh check INPUTS WORK DIRECTORY    on the server, afterwards
set -euo pipefail
export LC_ALL=C GIT_CONFIG_GLOBAL=/dev/null

inputs=$2

# Files of 256 bytes to 32 KiB, 30 to a directory. They are the same on every run.
make_tree() {
  perl -MFile::Path=make_path -e 'srand 1;
    for my $number (0 .. $ARGV[0] - 1) {
      my $directory = sprintf "tree/%03d/%02d", $number / 900, $number / 30 % 30;
      make_path $directory unless $number % 30;
      open my $file, ">", sprintf "%s/%06d.dat", $directory, $number or die $!;
      print $file substr "line of file $number\n" x 2000, 0, 256 * 128 ** rand;
    }' "$1"
}

# 48 units, each of which looks for 24 headers along a path of four directories.
make_project() {
  local number
  mkdir -p project/{source,include/{0..3}}
  for number in {0..95}; do
    echo "static inline int f$number(void) { return $number; }" >"project/include/$((number % 4))/h$number.h"
  done
  for number in {0..47}; do
    seq -f '#include <h%g.h>' "$number" $((number + 23)) >"project/source/u$number.c"
    echo "int u$number(void) { return f$number(); }" >>"project/source/u$number.c"
  done
  echo 'int u7(void); int main(void) { return u7() != 7; }' >project/source/main.c
  cat >project/Makefile <<'END'
CFLAGS = -MMD $(addprefix -I,$(wildcard include/*))
program: $(patsubst %.c,%.o,$(wildcard source/*.c)) ; $(CC) -o $@ $^
END
}

make_inputs() {
  mkdir "$inputs" && cd "$inputs"
  make_tree "$1"
  tar -cf tree.tar --sort=name --owner=0 --group=0 --mtime=2020-01-01 tree
  find tree -type f | sort | shuf --random-source=tree.tar >shuffled
  xargs cksum <shuffled | sort >sums
  find tree -type f -printf '%s %p\n' | sort >sizes
  rm -r tree
  make_project
  { echo 'CREATE TABLE t(n);' && seq -f 'INSERT INTO t VALUES(%g);' 120; } >inserts.sql
}

# The files are older than the index, so `git status` need not read them.
make_repository() {
  tar -xf "$inputs/tree.tar"
  git init -q -b main
  git add .
  git -c gc.auto=0 -c user.name=bench -c user.email=bench@example.org commit -qm tree
  git repack -adq
}

prepare() {
  case $1 in
    stat | list | cold | ordered | warm | remove) tar -xf "$inputs/tree.tar" ;;
    clone) [[ -d $inputs/origin ]] || (mkdir "$inputs/origin" && cd "$inputs/origin" && make_repository) ;;
    status) make_repository ;;
    import) run venv ;;
    build) cp -r "$inputs/project/." . ;;
  esac
}

run() {
  case $1 in
    untar) tar -xf "$inputs/tree.tar" ;;
    stat) find tree -type f -printf '%s %p\n' ;;
    list) ls -lR tree ;;
    cold | warm) xargs cksum <"$inputs/shuffled" ;;
    ordered) find tree -type f -exec cksum {} + ;;
    remove) rm -r tree ;;
    clone) git clone -q --no-hardlinks "$inputs/origin" clone ;;
    status) git status --porcelain ;;
    venv) /usr/bin/python3 -m venv venv ;;
    import) venv/bin/python -W ignore -c 'import setuptools, pip._internal.cli.main as m; print(m.__file__)' ;;
    build) make -s -j4 ;;
    sqlite) sqlite3 rows.db <"$inputs/inserts.sql" ;;
  esac
}

check_tree() {
  xargs cksum <"$inputs/shuffled" | sort | diff - "$inputs/sums" >&2
}

check_on_server() {
  case $1 in
    untar) check_tree ;;
    remove) [[ ! -e tree ]] ;;
    clone) cd clone && check_tree ;;
    venv) [[ -x venv/bin/pip ]] ;;
    build) cp program "$inputs" && "$inputs/program" ;; # The server may still have it open.
    sqlite) [[ $(sqlite3 rows.db 'SELECT count(*) FROM t') == 120 ]] ;;
  esac
}

check_output() {
  case $1 in
    stat) sort "$2" | diff - "$inputs/sizes" >&2 ;;
    list) (($(grep -c '\.dat$' "$2") == $(wc -l <"$inputs/sizes"))) ;;
    cold | ordered | warm) sort "$2" | diff - "$inputs/sums" >&2 ;;
    import) grep -q /venv/lib/ "$2" ;;
    *) [[ ! -s $2 ]] ;;
  esac
}

case $1 in
  inputs) make_inputs "$3" ;;
  prepare)
    mkdir "$4"
    cd "$4"
    prepare "$3"
    ;;
  run)
    cd "$4"
    started=${EPOCHREALTIME/./}
    run "$3" >"$inputs/output"
    echo $((${EPOCHREALTIME/./} - started))
    check_output "$3" "$inputs/output"
    ;;
  check)
    cd "$4"
    check_on_server "$3"
    ;;
esac
