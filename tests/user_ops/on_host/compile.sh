#!/bin/bash
# Makes program.so in the folder $1, which compiler.cc has filled.
set -e
here=$(dirname "$(realpath "$0")")
cd "$1"
mkdir -p cub/block
cp "$here/block_reduce.cuh" cub/block/
sed -i -E 's/extern __shared__ (\w+) (\w+)\[\];/\1* \2 = (\1*)running->shared;/' ./*.cu
g++ -std=c++20 -shared -fPIC -nostdinc -nostdlib -w -I. -include "$here/device_code.h" \
  program.cc -o program.so 2>log
