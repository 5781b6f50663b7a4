# CUDA kernels built for the host. Their entry points take the place of those in the library.
set(emulated cuda/copy.cu cuda/sum_partials.cu ops/filtered_lrelu/march/march.cu
             ops/filtered_lrelu/polyphase/polyphase.cu ops/upfirdn2d/polyphase/polyphase.cu)
list(TRANSFORM emulated PREPEND ${PROJECT_SOURCE_DIR}/kernels/)
set_source_files_properties(
  ${emulated} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS
  "-O1;-Wno-unknown-pragmas;-include;${CMAKE_CURRENT_SOURCE_DIR}/device_code.h")

add_executable(emulated-tests polyphase_test.cc runtime.cc threads.cc ${emulated})
target_link_libraries(emulated-tests PRIVATE kernel_cases GTest::gmock_main)
foreach(call Malloc Free Memcpy GetDevice DeviceGetAttribute)
  target_link_options(emulated-tests PRIVATE LINKER:--wrap=cuda${call})
endforeach()
add_test(NAME emulated COMMAND emulated-tests --gtest_brief=1)
set_tests_properties(emulated PROPERTIES TIMEOUT 900)
