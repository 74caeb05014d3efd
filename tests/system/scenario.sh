# shellcheck shell=bash
# For tests that need system calls which no program of the shell makes. Source it after harness.sh.
# shellcheck disable=SC2154  # That sets the directories and server_pid.

# two_mounts [OPTIONS]: $mount_dir has the options, and $second_dir stands for another machine.
two_mounts() {
  start_server
  mkdir "$second_dir"
  mount_export "proto=softrdma${1:+,$1}"
  mount_export proto=tcp 127.0.0.1 "$second_dir"
}

# scenario [ARGUMENT...]: runs the Python on standard input. `here`, `there` and `disk` are the
# path of one file through the two mounts and on the server.
scenario() {
  need python3
  python3 -c "
import contextlib, ctypes, errno, fcntl, json, mmap, os, signal, subprocess, sys, threading, time
here, there, disk = '$mount_dir/file', '$second_dir/file', '$export_dir/file'
server = ${server_pid:-0}
libc = ctypes.CDLL(None, use_errno=True)

def expect(what, actual, expected):
    if actual != expected:
        sys.exit(f'FAILED: {what} is {actual!r:.200}, not {expected!r:.200}')

def error_of(call, *arguments):
    try:
        call(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]

def put(path, data):
    with open(path, 'wb') as file:
        file.write(data)

def get(path):
    with open(path, 'rb') as file:
        return file.read()

def wait_until(what, condition):
    deadline = time.monotonic() + ${RPCRDMA_TEST_TIMEOUT:-60}
    while not condition():
        expect(f'the time left to wait for {what}', time.monotonic() < deadline, True)
        time.sleep(0.02)

def freeze_server():
    os.kill(server, signal.SIGSTOP)
    wait_until('rpcrdmad to be stopped', lambda: b') T ' in get(f'/proc/{server}/stat'))

# Started before any file is open: a later child would close its copies, and wait for the server.
asker = subprocess.Popen(['sh', '-c', 'while read -r _; do rpcrdmactl status --json $mount_dir | jq -c .; done'],
                         stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)

def status():
    asker.stdin.write(b'\n')
    return json.loads(asker.stdout.readline())['mounts'][0]

def bytes_read():
    return status()['operations'].get('READ', {}).get('result_bytes', 0)

def sent_size(descriptor):
    '''What sendfile finds, which goes by the size that the kernel has and asks for none.'''
    with open('sent', 'wb') as sink:
        return os.sendfile(sink.fileno(), descriptor, 0, 1 << 24)

exec(compile(sys.stdin.read(), 'scenario', 'exec'))" "$@"
}
