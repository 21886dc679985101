# A CUDA libtorch with NCCL (about 11 GB). It compiles and links without a GPU.
name: xlaunch-cuda
channels:
  - conda-forge
dependencies:
  - libtorch=2.10.0=cuda129_mkl*
  - cuda-version=12.9
  - cuda-nvcc
  - cuda-libraries-dev
  - cuda-nvtx-dev
  - cuda-nvml-dev
  - nccl
  - libboost-devel=1.91
  - cli11=2.7
  - tomlplusplus=3.3
  - nlohmann_json=3.12
  - yaml-cpp-static=0.8
  - cpptrace=1.0
  - doctest=2.5
  - zlib=1
  - rclone=1.73
  - gxx=14
  - sysroot_linux-64=2.28
  - cmake=4.4
  - ninja=1
  - ccache=4
  - mold=2
