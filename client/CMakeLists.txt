add_library(outboard_client STATIC cpp/attachment_client.cc cpp/channel.cc cpp/client.cc)
add_library(outboard::client ALIAS outboard_client)
set_target_properties(outboard_client PROPERTIES EXPORT_NAME client)
target_compile_features(outboard_client PUBLIC cxx_std_20)
target_include_directories(outboard_client PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(outboard_client PUBLIC outboard_types PRIVATE outboard_common outboard_proto)

# The client's end of the lane. It contains no gRPC or protobuf.
file(GLOB lane_sources CONFIGURE_DEPENDS native/lane/*.cc)
add_library(outboard_lane STATIC ${lane_sources})
target_link_libraries(outboard_lane PUBLIC outboard_kernels)

file(GLOB native_sources CONFIGURE_DEPENDS native/*.cc native/embedded/*.cc native/frameworks/*.cc)
add_library(outboard_native MODULE ${native_sources})
target_link_libraries(outboard_native PRIVATE outboard_kernels outboard_lane)
# Frameworks bring their own C++ and CUDA runtimes, of any version.
target_link_options(outboard_native PRIVATE -static-libstdc++ -static-libgcc LINKER:--no-undefined
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/native/exports.map)

file(GLOB load_sources CONFIGURE_DEPENDS load/*.cc)
add_executable(outboard-load ${load_sources})
target_compile_definitions(outboard-load PRIVATE OUTBOARD_VERSION="${PROJECT_VERSION}")
target_link_libraries(outboard-load PRIVATE outboard_client outboard_common outboard_lane outboard_proto)
