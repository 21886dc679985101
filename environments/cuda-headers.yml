# The headers that libtorch's NCCL backend includes, so that lint can compile ours with no CUDA libtorch.
name: xlaunch-cuda-headers
channels:
  - conda-forge
dependencies:
  - cuda-version=13
  - cuda-cudart-dev_linux-64
  - cuda-crt-dev_linux-64
  - libcublas-dev
  - libcusolver-dev
  - libcusparse-dev
  - nccl
