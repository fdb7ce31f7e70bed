# What qcheck needs, for machines without root:
#   conda env create -f environment.yml && conda activate qcheck && scripts/qcheck run suites/resnet18
# conda-forge has no libcsv, so the build downloads its source.
name: qcheck
channels:
  - conda-forge
dependencies:
  - c-compiler
  - cmake
  - make
  - pkg-config
  - onednn
  - hdf5
  - libdeflate
  - glib
  - protobuf-c
  - yaml
  - libmagic
  - openssl
  - jansson
  - libzip
  - libjpeg-turbo
  - libpng
  - zlib
  - cmocka
  - gnuplot
  - curl
