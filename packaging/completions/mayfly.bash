# shellcheck shell=bash
# The words come from the program's own table of commands. Where it has none, files are offered.

_mayfly() {
  local program=${COMP_WORDS[0]/#\~\//$HOME/}
  mapfile -t COMPREPLY < <("$program" complete-words "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null | cut -f1)
}

complete -o default -F _mayfly mayfly
