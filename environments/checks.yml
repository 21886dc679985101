# What the tests and linters use beside the build: PyTorch itself is the tests' oracle.
name: xlaunch-checks
channels:
  - conda-forge
dependencies:
  - python=3.13
  - pytorch=2.14.1=cpu_*
  - numpy=2
  - safetensors
  - pyyaml
  - pytest
  - pytest-xdist>=3.8
  - clang-tools=22.1
  - clang-22=22.1  # clang-tidy needs its built-in headers
  - ruff=0.16
  - mypy
  - shellcheck=0.11
