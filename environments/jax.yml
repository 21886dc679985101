# JAX for the CPU: its MLIR reads our StableHLO in the tests, and scripts/bench.sh compares with it.
name: xlaunch-jax
channels:
  - conda-forge
dependencies:
  - python=3.13
  - jax=0.9
  - jaxlib=0.9=cpu_*
