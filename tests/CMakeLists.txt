find_package(GTest REQUIRED)

file(GLOB cases CONFIGURE_DEPENDS kernels/*cases.cc)
add_library(kernel_cases STATIC ${cases} kernels/harness.cc)
target_link_libraries(kernel_cases PUBLIC outboard_kernels GTest::gmock)

file(GLOB kernel_tests CONFIGURE_DEPENDS kernels/*_test.cc)
add_executable(kernel-tests ${kernel_tests})
target_link_libraries(kernel-tests PRIVATE kernel_cases GTest::gmock_main)
add_test(NAME kernels COMMAND kernel-tests --gtest_brief=1)
add_subdirectory(kernels/emulation)

add_executable(client-tests client/client_test.cc)
target_link_libraries(client-tests PRIVATE outboard::client cuda_headers GTest::gmock_main)
# CMake adds the CUDA runtime only to targets with CUDA sources or dependencies.
target_link_libraries(client-tests PRIVATE outboard_kernels)
add_test(NAME client COMMAND client-tests --gtest_brief=1)
set_tests_properties(client PROPERTIES ENVIRONMENT OUTBOARD_SERVER=$<TARGET_FILE:outboard-server>)

file(GLOB server_tests CONFIGURE_DEPENDS server/*.cc)
add_executable(server-tests ${server_tests})
target_link_libraries(server-tests PRIVATE outboard_lane outboard_serving outboard::client GTest::gmock_main)
add_test(NAME server COMMAND server-tests --gtest_brief=1)

add_executable(choose-cudnn libraries/choose_cudnn.cc)
target_link_libraries(choose-cudnn PRIVATE outboard_kernels)

add_library(gpu_fault MODULE faults/gpu_fault.cu)
add_library(faulty_cudnn MODULE faults/faulty_cudnn.cu)
add_library(native_caller MODULE client/native_caller.cc)
target_include_directories(native_caller PRIVATE ${PROJECT_SOURCE_DIR})
add_library(stand_in_driver MODULE frameworks/stand_in_driver.cc user_ops/on_host/launches.cc
                                   user_ops/on_host/compiler.cc)
target_include_directories(stand_in_driver PRIVATE ${PROJECT_SOURCE_DIR})
add_library(stand_in_allocator SHARED client/stand_in_allocator.cc)
set_target_properties(stand_in_allocator PROPERTIES OUTPUT_NAME c10_cuda)
target_link_options(stand_in_allocator PRIVATE LINKER:-z,relro,-z,now)  # Its imports are read-only.
set_target_properties(gpu_fault faulty_cudnn native_caller stand_in_driver stand_in_allocator
                      PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})

# For the build in sanitized/.
find_library(OUTBOARD_CUDA_RUNTIME cudart_static HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} REQUIRED)
set(OUTBOARD_CUDA_HEADERS ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} CACHE INTERNAL "")

set_tests_properties(kernels server client PROPERTIES TIMEOUT 900)
