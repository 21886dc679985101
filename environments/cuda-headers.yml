# What the headers of ProcessGroupNCCL include, so that the lint can compile our NCCL backend.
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
