# Compiles a CUDA file in two halves: nvcc makes the device code, as it does for the Linux wheel, and
# Clang the host's. pair_kernels.py joins them.

find_program(PYTHON python3 REQUIRED NO_CMAKE_FIND_ROOT_PATH)

separate_arguments(device_flags UNIX_COMMAND "${OUTBOARD_NVCC_FLAGS}")
list(APPEND device_flags -ccbin=${OUTBOARD_PORTABLE}/bin/x86_64-conda-linux-gnu-g++ -I${root} -O3 -DNDEBUG -std=c++20
     --expt-relaxed-constexpr -Xfatbin=-compress-all -Wno-deprecated-gpu-targets)
foreach(architecture ${OUTBOARD_ARCHITECTURES})
  if(architecture MATCHES "^([0-9]+)-real$")
    list(APPEND device_flags -gencode=arch=compute_${CMAKE_MATCH_1},code=sm_${CMAKE_MATCH_1})
  else()
    foreach(code sm compute)
      list(APPEND device_flags -gencode=arch=compute_${architecture},code=${code}_${architecture})
    endforeach()
  endif()
endforeach()

set(clang ${CMAKE_CXX_COMPILER} -O3)
if(CMAKE_CXX_COMPILER_TARGET)
  list(APPEND clang --target=${CMAKE_CXX_COMPILER_TARGET})
endif()
# For a toolkit before 9.2, Clang writes out the size and offset of each kernel's every argument.
# Those stubs are read, and never run.
set(host_half -x cuda --cuda-host-only --cuda-path=${toolkit} -nocudalib -Wno-unknown-cuda-version -Wno-cuda-compat
              -std=c++20 -DNDEBUG
              -Xclang=-target-sdk-version=9.0 -Xclang=-disable-llvm-passes -S -emit-llvm)

# Appends the object of `source` to the list called `objects`.
function(add_cuda_object source objects)
  file(RELATIVE_PATH name ${root} ${source})
  set(own ${PROJECT_BINARY_DIR}/cuda/${name})
  set(device ${own})
  if(name MATCHES "^kernels/")
    set(device ${OUTBOARD_WINDOWS_BUILD}/cuda/${name})
  endif()
  file(MAKE_DIRECTORY ${own})
  if(device STREQUAL own)
    add_custom_command(
      OUTPUT ${own}/device.fatbin
      COMMAND ${CMAKE_COMMAND} -E rm -rf ${own}/kept
      COMMAND ${CMAKE_COMMAND} -E make_directory ${own}/kept
      COMMAND ${OUTBOARD_PORTABLE}/bin/nvcc ${device_flags} --keep --keep-dir=${own}/kept -MD -MF ${own}/device.d
              -fatbin -o ${own}/device.fatbin ${source}
      DEPENDS ${source}
      DEPFILE ${own}/device.d
      COMMENT "Compiling the device code of ${name}"
      VERBATIM)
  endif()
  add_custom_command(
    OUTPUT ${own}/host.o
    COMMAND ${clang} ${host_flags} ${host_half} -Xclang=-fcuda-include-gpubinary -Xclang=${device}/device.fatbin
            -MD -MF ${own}/host.d -MT ${own}/host.o -o ${own}/host.ll ${source}
    COMMAND ${PYTHON} ${PROJECT_SOURCE_DIR}/pair_kernels.py ${own}/host.ll ${device}/kept
    COMMAND ${clang} -c -o ${own}/host.o ${own}/host.ll
    DEPENDS ${source} ${device}/device.fatbin ${PROJECT_SOURCE_DIR}/pair_kernels.py
    DEPFILE ${own}/host.d
    COMMENT "Compiling the host code of ${name}"
    VERBATIM)
  set(${objects} ${${objects}} ${own}/host.o PARENT_SCOPE)
endfunction()
