# The words come from the program's own table of commands. Where it has none, files are offered.

function __mayfly_words
    set -l words (commandline --tokenize --cut-at-cursor --current-process)
    set -l start (commandline --current-token --cut-at-cursor)
    set -l program (string replace --regex '^~/' "$HOME/" -- $words[1])
    $program complete-words $words[2..-1] "$start" 2>/dev/null
end

complete --command mayfly --condition '__mayfly_words | count >/dev/null' --no-files --arguments '(__mayfly_words)'
