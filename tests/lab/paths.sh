# shellcheck shell=bash
# Two cables between the guests, for the test and the benchmark. Source it after nfs.sh.
# shellcheck disable=SC2034,SC2154  # They share variables with those files.

lab_cables=2
both_paths=remoteports=192.0.2.2~198.51.100.2

# Gives each guest a device on each cable, and the server an export that is open to both.
prepare_two_paths() {
  on_both use_two_devices
  on server make_export
  on server sed -i 's/2001:db8::1/198.51.100.1/' /etc/exports
}

# cut_path 0|1
cut_path() {
  if (($1 == 0)); then cut_cable; else cut_cable 2; fi
}

# mend_path 0|1
mend_path() {
  if (($1 == 0)); then mend_cable; else mend_cable 2; fi
}
