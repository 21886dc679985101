# shellcheck shell=bash
_xlaunch() {
  # Bash also cuts words at = and :, so join the pieces that no space parts.
  local piece words=() rest=" ${COMP_LINE:0:COMP_POINT}"
  for piece in "${COMP_WORDS[@]:0:COMP_CWORD+1}"; do
    if [[ $rest == [[:space:]]* ]]; then words+=("$piece"); else words[-1]+=$piece; fi
    rest=${rest#*"$piece"}
  done
  mapfile -t COMPREPLY < <("${1/#\~/$HOME}" --complete "${words[@]:1}" 2>/dev/null)
  COMPREPLY=("${COMPREPLY[@]%%$'\t'*}")
  COMPREPLY=("${COMPREPLY[@]#*=}")
}
complete -o default -F _xlaunch xlaunch
