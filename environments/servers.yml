# Real servers and starters for the tests: an S3 store, etcd, and MPICH's Hydra.
name: xlaunch-servers
channels:
  - conda-forge
dependencies:
  - seaweedfs=4
  - etcd=3
  - mpich=5
