find_package(GTest REQUIRED)

file(GLOB kernel_tests CONFIGURE_DEPENDS kernels/*.cc)
add_executable(kernel-tests ${kernel_tests})
target_link_libraries(kernel-tests PRIVATE outboard_kernels GTest::gmock_main)
add_test(NAME kernels COMMAND kernel-tests --gtest_brief=1)

add_executable(client-tests client/client_test.cc)
target_link_libraries(client-tests PRIVATE outboard::client cuda_headers GTest::gmock_main)
# CMake adds the CUDA runtime only to targets with CUDA sources or dependencies.
target_link_libraries(client-tests PRIVATE outboard_kernels)
add_test(NAME client COMMAND client-tests --gtest_brief=1)
set_tests_properties(client PROPERTIES ENVIRONMENT OUTBOARD_SERVER=$<TARGET_FILE:outboard-server>)

set_tests_properties(kernels client PROPERTIES TIMEOUT 900)
