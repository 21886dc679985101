# A Python whose pip installs pjrt.txt, as the machine may have none.
name: xlaunch-pjrt
channels:
  - conda-forge
dependencies:
  - python=3.13
  - pip
