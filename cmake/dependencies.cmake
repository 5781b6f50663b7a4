find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-pull prometheus-cpp-core)
find_path(HIGHWAY_HEADERS hwy/highway.h REQUIRED)
find_program(PROTOC protoc REQUIRED)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)

# FindCUDAToolkit insists on libcudart.so, which NVIDIA's wheels lack. CMake links the static
# runtime by itself, so only the headers are needed.
add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})

# gRPC and all that it needs, linked statically so that the server runs on other distributions.
# Debian's CMake packages describe only the shared libraries.
foreach(name grpc++ grpc gpr upb address_sorting protobuf re2 cares ssl crypto z)
  find_library(${name}_ARCHIVE lib${name}.a REQUIRED)
  list(APPEND grpc_archives ${${name}_ARCHIVE})
endforeach()
find_library(GRPC_REFLECTION_ARCHIVE libgrpc++_reflection.a REQUIRED)
cmake_path(GET grpc_ARCHIVE PARENT_PATH archive_directory)
file(GLOB abseil_archives ${archive_directory}/libabsl_*.a)
list(JOIN grpc_archives "," grpc_group)
list(JOIN abseil_archives "," abseil_group)
add_library(grpc_static INTERFACE)
target_link_libraries(
  grpc_static INTERFACE "$<LINK_GROUP:RESCAN,${GRPC_REFLECTION_ARCHIVE},${grpc_group},${abseil_group}>"
                        Threads::Threads ${CMAKE_DL_LIBS})
