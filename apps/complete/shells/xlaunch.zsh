#compdef xlaunch
local program=${(Q)words[1]}
local -a found
found=(${(f)"$(${program/#\~/$HOME} --complete "${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)"})
if (( $#found )); then
  found=(${${found%$'\t'}/$'\t'/:})
  _describe xlaunch found
else
  compset -P '--*='
  _files
fi
