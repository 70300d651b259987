# An environment in which ranks write their draws collectively, through parallel HDF5. From the checkout:
#   micromamba create --prefix ./.venv-parallel --file launch/parallel-hdf5.yml     (or conda env create)
#   ./.venv-parallel/bin/pip install .
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - h5py=*=mpi_mpich*
  - mpi4py>=4.1
  - numpy>=2.0
  - pip
