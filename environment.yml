# conda env create -f environment.yml    (or micromamba), from this folder.
# The dependencies are listed once, in pyproject.toml.
name: wgan-gp-tpu-lessons
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - pip:
      - -e .[lessons]
