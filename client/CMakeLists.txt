add_library(outboard_client STATIC cpp/attachment.cc cpp/channel.cc cpp/client.cc)
add_library(outboard::client ALIAS outboard_client)
target_link_libraries(outboard_client PUBLIC outboard_types PRIVATE outboard_proto)

file(GLOB native_sources CONFIGURE_DEPENDS native/*.cc native/*.cu)
add_library(outboard_native MODULE ${native_sources})
target_link_libraries(outboard_native PRIVATE outboard_kernels)
# Frameworks bring their own C++ and CUDA runtimes, of any version.
target_link_options(outboard_native PRIVATE -static-libstdc++ -static-libgcc LINKER:--no-undefined
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/native/exports.map)
install(TARGETS outboard_native LIBRARY DESTINATION outboard/_built COMPONENT python)
