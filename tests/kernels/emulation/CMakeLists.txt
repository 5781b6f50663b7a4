# CUDA kernels built for the host. Their entry points take the place of those in the library.
add_library(emulation OBJECT runtime.cc threads.cc warp_tiles.cc)
target_link_libraries(emulation PUBLIC kernel_cases GTest::gmock_main)
foreach(call Malloc Free Memcpy MemsetAsync GetDevice DeviceGetAttribute)
  target_link_options(emulation PUBLIC LINKER:--wrap=cuda${call})
endforeach()

function(add_emulated name test_sources)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/kernels/ OUTPUT_VARIABLE emulated)
  set_source_files_properties(
    ${emulated} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS
    "-O1;-Wno-unknown-pragmas;-include;${CMAKE_CURRENT_SOURCE_DIR}/device_code.h")
  add_executable(${name}-tests ${test_sources} ${emulated})
  target_include_directories(${name}-tests BEFORE PRIVATE in_place_of)
  target_link_libraries(${name}-tests PRIVATE emulation)
  add_test(NAME ${name} COMMAND ${name}-tests --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES TIMEOUT 900)
endfunction()

add_emulated(emulated "polyphase_test.cc;snake_and_correlation_test.cc" cuda/copy.cu cuda/sum_partials.cu
             ops/correlation/cuda.cu ops/filtered_snake/cuda.cu
             ops/filtered_lrelu/march/march.cu
             ops/filtered_lrelu/polyphase/polyphase.cu ops/upfirdn2d/polyphase/polyphase.cu)
add_emulated(emulated-attention ../attention_test.cc cuda/copy.cu ops/ms_deform_attn/gather.cu
             ops/ms_deform_attn/scatter.cu)
target_compile_definitions(emulated-attention-tests PRIVATE OUTBOARD_EMULATED)
add_emulated(emulated-deform-conv deform_conv_test.cc cuda/copy.cu cuda/sum_partials.cu
             ops/deform_conv2d/product.cu ops/deform_conv2d/sampling.cu ops/deform_conv2d/scatter.cu
             ops/deform_conv2d/sums.cu)
add_emulated(emulated-layer "layer_test.cc;layer_stand_ins.cc" ops/modulated_conv2d/chores.cu
             ops/modulated_conv2d/passes.cu ops/resampled_conv/one_pixel.cu)
add_emulated(emulated-split ../split_product_test.cc ops/resampled_conv/split/halves.cu
             ops/resampled_conv/split/product.cu)
target_compile_definitions(emulated-split-tests PRIVATE OUTBOARD_EMULATED)
