# TensorBoard's reader, for one test. It cannot share a protobuf with the PyTorch of checks.yml.
name: xlaunch-tensorboard
channels:
  - conda-forge
dependencies:
  - python=3.13
  - tensorboard=2
