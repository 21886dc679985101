# What it takes to build xlaunch. The scripts install it into a private folder.
name: xlaunch
channels:
  - conda-forge
dependencies:
  - libtorch=2.14.1=cpu_*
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
