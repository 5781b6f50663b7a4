# The host code again, by Clang and under sanitizers. What has no instrumented twin here, such as
# the CUDA kernels, comes from the archives of the ordinary build in MAIN_BUILD.
cmake_minimum_required(VERSION 3.26)
project(outboard_sanitized LANGUAGES CXX)

cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
load_cache(${MAIN_BUILD} READ_WITH_PREFIX main_ CMAKE_PROJECT_VERSION OUTBOARD_CUDA_HEADERS OUTBOARD_CUDA_RUNTIME)
set(CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES ${main_OUTBOARD_CUDA_HEADERS})
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
include(${root}/cmake/dependencies.cmake)
find_package(GTest REQUIRED)
enable_testing()

include_directories(${root} SYSTEM ${MAIN_BUILD}/proto)
add_compile_options(-O1 -gline-tables-only -fno-omit-frame-pointer)
# The ordinary build's headers saw NDEBUG, and so did the distribution's libraries.
add_compile_definitions(NDEBUG _GLIBCXX_ASSERTIONS OUTBOARD_VERSION="${main_CMAKE_PROJECT_VERSION}")

function(add_sanitized name flags)
  list(TRANSFORM ARGN PREPEND ${root}/)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  list(FILTER sources EXCLUDE REGEX "/(main|cuda)\\.cc$")
  add_library(${name} STATIC ${sources})
  target_compile_options(${name} PUBLIC ${flags})
  target_link_options(${name} PUBLIC ${flags}
                      LINKER:--wrap=__cudaRegisterFunction,--undefined=__wrap___cudaRegisterFunction)
  target_precompile_headers(${name} PRIVATE <algorithm> <filesystem> <random> <gmock/gmock.h> <grpcpp/grpcpp.h>
                            <outboard/v1/service.grpc.pb.h>)
  target_link_libraries(
    ${name} PUBLIC ${MAIN_BUILD}/server/liboutboard_serving.a ${MAIN_BUILD}/kernels/liboutboard_kernels.a
                   ${MAIN_BUILD}/common/liboutboard_common.a ${MAIN_BUILD}/proto/liboutboard_proto.a
                   ${MAIN_BUILD}/kernels/liboutboard_types.a
                   ${main_OUTBOARD_CUDA_RUNTIME} cuda_headers outboard_grpc PkgConfig::prometheus GTest::gtest)
endfunction()

# Coverage lets the fuzzers use the same objects.
add_sanitized(address "-fsanitize=address,undefined,fuzzer-no-link;-fno-sanitize-recover=all;-fno-sanitize=vptr"
              kernels/*.cc kernels/*/*.cc kernels/ops/*/*.cc kernels/ops/*/*/*.cc proto/wire/*.cc common/*.cc server/*.cc server/*/*.cc client/cpp/*.cc
              client/native/lane/ring_writer.cc tests/kernels/*cases.cc)
# TSan must also see the guard of the operators' list, which is made at its first use.
add_sanitized(thread -fsanitize=thread kernels/operators.cc
              kernels/cpu/checkpoint.cc kernels/cpu/thread_pool.cc server/core.cc server/execution/admission.cc
              server/execution/cpu_device.cc server/lane/*.cc server/memory/attachment*.cc server/memory/region.cc
              server/metrics/*.cc server/rpc/attachment*.cc server/rpc/job.cc server/rpc/requests.cc
              server/rpc/cancellations.cc server/rpc/unix_listener.cc proto/wire/local.cc client/cpp/attachment_client.cc
              client/native/lane/ring_writer.cc)

function(add_suite name library)
  list(TRANSFORM ARGN PREPEND ${root}/tests/)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE ${library} GTest::gmock_main)
  target_precompile_headers(${name} REUSE_FROM ${library})
  # The driver and the sanitizers want the same addresses.
  set(variables CUDA_VISIBLE_DEVICES= OUTBOARD_TEST_EFFORT=0.1 OUTBOARD_SERVER=$<TARGET_FILE:outboard-server>)
  foreach(shard 0 1) # For two cores.
    add_test(NAME ${name}-${shard} COMMAND ${name} --gtest_brief=1)
    set_tests_properties(${name}-${shard} PROPERTIES TIMEOUT 900 ENVIRONMENT
                         "${variables};GTEST_TOTAL_SHARDS=2;GTEST_SHARD_INDEX=${shard}")
  endforeach()
endfunction()

add_executable(outboard-server ${root}/server/main.cc)
target_link_libraries(outboard-server PRIVATE address)
add_suite(address-tests address kernels/*_test.cc kernels/harness.cc client/client_test.cc
          server/admission_test.cc server/concurrency_test.cc)
add_suite(thread-tests thread kernels/thread_pool_test.cc server/admission_test.cc server/concurrency_test.cc)

foreach(target requests ring attachment)
  add_executable(fuzz-${target} ${root}/tests/fuzz/${target}.cc)
  target_link_libraries(fuzz-${target} PRIVATE address -fsanitize=fuzzer)
  add_test(NAME fuzz-${target} COMMAND fuzz-${target} -seed=1 -runs=5000 -max_len=512 -len_control=0 -timeout=30 -verbosity=0
                                       -print_funcs=0)
endforeach()
