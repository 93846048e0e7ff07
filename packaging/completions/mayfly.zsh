#compdef mayfly
# The words come from the program's own table of commands. Where it has none, files are offered.

local -a offers
offers=(${(f)"$(${~words[1]} complete-words "${(@)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)"})
offers=("${(@)offers/$'\t'/:}")
[[ -n $offers ]] && _describe mayfly offers || _files
