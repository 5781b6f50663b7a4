# Python builds its message classes from these, which works under every protobuf runtime.

find_program(PROTOC protoc REQUIRED)
file(GLOB protos CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/proto/outboard/v1/*.proto)
add_custom_command(
  OUTPUT protocol.binpb
  COMMAND ${PROTOC} -I ${PROJECT_SOURCE_DIR}/proto --include_imports --descriptor_set_out=protocol.binpb ${protos}
  DEPENDS ${protos})
add_custom_target(descriptors ALL DEPENDS protocol.binpb)
install(FILES ${PROJECT_BINARY_DIR}/protocol.binpb DESTINATION outboard/_built COMPONENT python
        EXCLUDE_FROM_ALL)
