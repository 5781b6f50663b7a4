file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc *.cu)
list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
add_library(outboard_serving STATIC ${sources})
target_compile_definitions(outboard_serving PRIVATE OUTBOARD_VERSION="${PROJECT_VERSION}")
target_link_libraries(outboard_serving PUBLIC outboard_common outboard_kernels outboard_proto PkgConfig::prometheus)
# execution/kernel_loading.cc says why.
target_link_options(outboard_serving INTERFACE
                    LINKER:--wrap=__cudaRegisterFunction,--undefined=__wrap___cudaRegisterFunction)

add_executable(outboard-server main.cc)
target_link_libraries(outboard-server PRIVATE outboard_serving)
# rpc/tcp_accept.cc says why.
target_link_options(outboard-server PRIVATE LINKER:--wrap=accept4,--undefined=__wrap_accept4)
