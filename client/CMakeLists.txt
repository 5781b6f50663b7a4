add_library(outboard_client STATIC cpp/attachment.cc cpp/client.cc)
add_library(outboard::client ALIAS outboard_client)
target_link_libraries(outboard_client PUBLIC outboard_types PRIVATE outboard_proto)
