# shellcheck shell=bash
# Bash completion for rpcrdmad, rpcrdmactl and mount.rpcrdma. Commands, flags and mount options are
# read from each program's --help, so they are always those of the installed version.

# _rpcrdma_offer CURRENT COMPGEN_OPTION...
_rpcrdma_offer() {
  mapfile -t COMPREPLY < <(compgen "${@:2}" -- "$1")
}

# _rpcrdma_offer_paths CURRENT -f|-d
_rpcrdma_offer_paths() {
  compopt -o filenames 2>/dev/null
  _rpcrdma_offer "$@"
}

# _rpcrdma_offer_schemes CURRENT
_rpcrdma_offer_schemes() {
  compopt -o nospace 2>/dev/null
  _rpcrdma_offer "$1" -W 'rdma:// softrdma:// tcp://'
}

# _rpcrdma_flags HELP
_rpcrdma_flags() {
  grep -E '^  -' <<<"$1" | grep -oE '(^  |, ?|   )--?[a-zA-Z][a-z-]*' | tr -d ' ,'
}

# _rpcrdma_offer_value HELP CURRENT PREVIOUS: fails unless PREVIOUS is a flag that takes a value.
_rpcrdma_offer_value() {
  [[ $3 == -* && $1 =~ [\ ,]"$3"(,--[a-z-]+)?\ ([A-Z]+) ]] || return 1
  case ${BASH_REMATCH[2]} in
    FILE | SOCKET) _rpcrdma_offer_paths "$2" -f ;;
    DIR) _rpcrdma_offer_paths "$2" -d ;;
    URL) _rpcrdma_offer_schemes "$2" ;;
    LEVEL) _rpcrdma_offer "$2" -W 'debug info warn error' ;;
    FORMAT) _rpcrdma_offer "$2" -W 'text json journal' ;;
    *) COMPREPLY=() ;;
  esac
}

_rpcrdmad() {
  local help
  help=$("$1" --help 2>/dev/null) || return
  if _rpcrdma_offer_value "$help" "$2" "$3"; then
    return
  elif [[ $2 == -* ]]; then
    _rpcrdma_offer "$2" -W "$(_rpcrdma_flags "$help")"
  else
    _rpcrdma_offer_paths "$2" -d
  fi
}

_rpcrdmactl() {
  local help command=("${COMP_WORDS[@]:1:COMP_CWORD > 1}")
  help=$("$1" "${command[@]}" --help 2>/dev/null) || return
  if _rpcrdma_offer_value "$help" "$2" "$3"; then
    return
  elif [[ $2 == -* ]]; then
    _rpcrdma_offer "$2" -W "$(_rpcrdma_flags "$help")"
  elif ((COMP_CWORD == 1)); then
    _rpcrdma_offer "$2" -W "$(sed -nE '/^Subcommands:/,/^$/ s/^  ([a-z]+).*/\1/p' <<<"$help")"
  elif [[ $help == *$'\n  URL'* ]]; then
    _rpcrdma_offer_schemes "$2"
  elif [[ $help == *$'\n  MOUNTPOINT'* ]]; then
    # From the table, and as plain words: a look at the mount itself would hang in an outage.
    local point
    COMPREPLY=()
    while read -r point; do
      printf -v point '%q' "$(printf '%b' "$point")"
      [[ $point != "$2"* ]] || COMPREPLY+=("$point")
    done < <(findmnt --raw --noheadings --types fuse.rpcrdma --output TARGET)
  fi
}

_mount_rpcrdma() {
  local help given=${2%"${2##*,}"}
  help=$("$1" --help 2>/dev/null) || return
  if [[ $3 == -o ]]; then
    compopt -o nospace 2>/dev/null
    _rpcrdma_offer "${2##*,}" -P "$given" -W "$(grep -oE '\b[a-z_]+=' <<<"$help" | sort -u)"
  elif [[ $2 == -* ]]; then
    _rpcrdma_offer "$2" -W "$(_rpcrdma_flags "$help")"
  else
    _rpcrdma_offer_paths "$2" -d
  fi
}

complete -F _rpcrdmad rpcrdmad
complete -F _rpcrdmactl rpcrdmactl
complete -F _mount_rpcrdma mount.rpcrdma
