# Python's side of exported models: what exports them, and the tests' oracle.
name: xlaunch-models
channels:
  - conda-forge
dependencies:
  - python=3.13
  - pytorch=2.14.1=cpu_*
  - transformers=5
  - peft
