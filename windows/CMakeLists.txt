# The client's native library for Windows, built on Linux. docs/windows.md explains the way.
#
# Without toolchain.cmake it builds the library's twin for Linux, with the same device code and the
# same way of launching it.
cmake_minimum_required(VERSION 3.26)

cmake_path(GET CMAKE_CURRENT_SOURCE_DIR PARENT_PATH root)
file(STRINGS ${root}/pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(outboard_windows VERSION ${version} LANGUAGES CXX)

set(OUTBOARD_PORTABLE "" CACHE PATH "The Linux wheel's toolchain, whose nvcc compiles the device code")
set(OUTBOARD_ARCHITECTURES "" CACHE STRING "As CMAKE_CUDA_ARCHITECTURES")
set(OUTBOARD_NVCC_FLAGS "" CACHE STRING "As CMAKE_CUDA_FLAGS")
set(OUTBOARD_WINDOWS_BUILD ${PROJECT_BINARY_DIR} CACHE PATH "The build that compiles the kernels' device code")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(toolkit ${OUTBOARD_PORTABLE}/targets/x86_64-linux)

# /usr/include itself would bring in Linux's C library.
set(borrowed ${PROJECT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${borrowed})
foreach(library hwy toml++)
  file(CREATE_LINK /usr/include/${library} ${borrowed}/${library} SYMBOLIC)
endforeach()
set(host_flags -I${root} -isystem${PROJECT_SOURCE_DIR}/include -isystem${borrowed} -isystem${toolkit}/include)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${root}/kernels/*.cc ${root}/client/native/*.cc)
file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS ${root}/kernels/*.cu)
list(APPEND sources cuda_runtime.cc)
if(WIN32)
  list(FILTER sources EXCLUDE REGEX "_linux\\.cc$|/native/lane/")
  list(APPEND sources host.cc system.cc)
  # Bit-fields must lie as they do in the device code.
  list(APPEND host_flags -mno-ms-bitfields -include${PROJECT_SOURCE_DIR}/include/prelude.h)
else()
  list(APPEND host_flags -fPIC)
endif()

include(cuda_halves.cmake)
foreach(source ${cuda_sources})
  add_cuda_object(${source} sources)
endforeach()

add_library(outboard_native MODULE ${sources})
target_compile_options(outboard_native PRIVATE ${host_flags})
if(NOT WIN32)
  target_link_options(outboard_native PRIVATE -static-libstdc++ -static-libgcc LINKER:--no-undefined
                      LINKER:--version-script=${root}/client/native/exports.map)

  find_package(GTest REQUIRED)
  file(GLOB tests CONFIGURE_DEPENDS ${root}/tests/kernels/*.cc)
  list(FILTER sources INCLUDE REGEX "/cuda/kernels/.*\\.o$")
  add_executable(kernel-tests ${tests} ${root}/tests/windows/twin_test_runtime.cc ${sources}
                              $<FILTER:$<TARGET_OBJECTS:outboard_native>,EXCLUDE,/client/native/>)
  target_compile_options(kernel-tests PRIVATE ${host_flags})
  target_link_libraries(kernel-tests PRIVATE GTest::gmock_main)
  return()
endif()

# The linker takes no pattern for the names to export.
list(FILTER sources INCLUDE REGEX "/client/native/")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources})
foreach(source ${sources})
  file(READ ${source} text)
  string(REGEX MATCHALL "\n[A-Za-z][A-Za-z0-9_* ]* outboard_[a-z0-9_]+\\(" definitions "${text}")
  list(TRANSFORM definitions REPLACE ".* (outboard_.*)\\(" "\\1")
  list(APPEND exports ${definitions})
endforeach()
list(JOIN exports "\n" exports)
file(CONFIGURE OUTPUT exports.def CONTENT "EXPORTS\n${exports}\n")
target_sources(outboard_native PRIVATE ${PROJECT_BINARY_DIR}/exports.def)
set_target_properties(outboard_native PROPERTIES PREFIX "")
install(TARGETS outboard_native LIBRARY DESTINATION outboard/_built COMPONENT python)

add_library(nvcuda MODULE EXCLUDE_FROM_ALL ${root}/tests/frameworks/stand_in_driver.cc
                                           ${root}/tests/windows/stand_in_driver.cc)
target_include_directories(nvcuda SYSTEM PRIVATE ${toolkit}/include)
set_target_properties(nvcuda PROPERTIES PREFIX "")

block()
  set(PROJECT_SOURCE_DIR ${root})
  include(${root}/cmake/descriptors.cmake)
  set(SKBUILD_STATE "") # For its functions alone.
  include(${root}/cmake/notices.cmake)
  set(built_in /usr/include/hwy/highway.h /usr/include/toml++/toml.h ${toolkit}/include/cuda_fp16.h)
  foreach(archive libstdc++.a libgcc.a libwinpthread.a libmingwex.a)
    execute_process(COMMAND x86_64-w64-mingw32-g++-posix -print-file-name=${archive} OUTPUT_VARIABLE file
                    OUTPUT_STRIP_TRAILING_WHITESPACE)
    list(APPEND built_in ${file})
  endforeach()
  collect_notices(${SKBUILD_METADATA_DIR}/licenses ${built_in})
endblock()
