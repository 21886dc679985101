function __xlaunch_candidates
    set -l words (commandline --current-process --tokenize --cut-at-cursor)
    set -l typed (commandline --current-token --cut-at-cursor)
    set -l program (string replace --regex '^~' $HOME -- $words[1])
    set -e words[1]
    # It fails when there is none, and fish then offers files.
    $program --complete $words "$typed" 2>/dev/null | string match '*'
end

complete --command xlaunch --condition '__xlaunch_candidates >/dev/null' --no-files \
    --arguments '(__xlaunch_candidates)'
