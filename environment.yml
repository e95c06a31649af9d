# All that weft needs to build and pass its tests on CPUs, for a cluster without root. See docs/building.md.
name: weft
channels:
  - conda-forge
dependencies:
  - cxx-compiler
  - c-compiler
  - cmake
  - ninja
  - pkg-config
  - openmpi >=5
  - hdf5 * mpi_openmpi_*
  - onednn >=3 omp*
  - libhwy
  - libboost-devel
  - fmt
  - nlohmann_json
  - tomlplusplus
  - coin-or-cbc
  - liblapack
  - bzip2
  - icu
  - libjpeg-turbo
  - libpng
  - libparquet >=19
  - pyarrow-core
  - pcre2
  - libutf8proc
  - zlib
  - zstd
  - gtest
  - gmock
  - rapidcheck
  - python >=3.10
