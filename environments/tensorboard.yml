# TensorBoard, for the tests. It cannot share a protobuf with the PyTorch of checks.yml.
name: xlaunch-tensorboard
channels:
  - conda-forge
dependencies:
  - python=3.13
  - tensorboard=2
  - setuptools<81  # its server imports pkg_resources
