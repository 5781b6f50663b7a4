# Before any language is enabled, so that what is missing can be named in one line.

find_program(OUTBOARD_CXX NAMES ${CMAKE_CXX_COMPILER} $ENV{CXX} c++ g++ clang++)
if(NOT OUTBOARD_CXX)
  list(APPEND missing_packages g++)
endif()

if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  # pip has put NVIDIA's wheels beside the build back end.
  find_program(OUTBOARD_NVCC nvcc PATH_SUFFIXES nvidia/cu13/bin PATHS /usr/local/cuda/bin)
  if(OUTBOARD_NVCC)
    set(CMAKE_CUDA_COMPILER ${OUTBOARD_NVCC})
    cmake_path(GET OUTBOARD_NVCC PARENT_PATH nvcc_directory)
    set(CMAKE_CUDA_FLAGS_INIT "-L${nvcc_directory}/../lib") # nvcc itself looks only in lib64.
  else()
    list(APPEND missing_packages cuda-toolkit-13-0)
  endif()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # Hopper's PTX suits every later card, and can be tested on an H100.
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90 100-real 120-real)
endif()
