# The shells whose completions are tested, and the checker of the GitHub workflow.
name: xlaunch-packaging
channels:
  - conda-forge
dependencies:
  - zsh=5
  - fish=4
  - actionlint=1
