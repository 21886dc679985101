# Ray, for the tests of `xlaunch ray` and for mypy. It cannot share a protobuf with libtorch.
# Before changing its version, see tests/cluster/ray_cluster.py.
name: xlaunch-ray
channels:
  - conda-forge
dependencies:
  - python=3.13
  - ray-core=2.54
