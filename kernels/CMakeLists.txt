# Shapes, attributes and errors: all that a client needs.
set(type_sources core/error.cc cpu/host.cc cpu/host_linux.cc core/tensor.cc)
add_library(outboard_types STATIC ${type_sources})
target_include_directories(outboard_types PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc *.cu)
list(REMOVE_ITEM sources ${type_sources})
add_library(outboard_kernels STATIC ${sources})
target_link_libraries(outboard_kernels PUBLIC outboard_types cuda_headers Threads::Threads
                                              ${CMAKE_DL_LIBS})
target_include_directories(outboard_kernels SYSTEM PRIVATE ${HIGHWAY_HEADERS} ${TOML_HEADERS})
