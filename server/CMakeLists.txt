file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc *.cu)
list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
add_library(outboard_serving STATIC ${sources})
target_compile_definitions(outboard_serving PRIVATE OUTBOARD_VERSION="${PROJECT_VERSION}")
target_link_libraries(outboard_serving PUBLIC outboard_kernels outboard_proto PkgConfig::prometheus)

add_executable(outboard-server main.cc)
target_link_libraries(outboard-server PRIVATE outboard_serving)

# Distributions ship prometheus-cpp as shared libraries only, so they travel beside the server.
# Unlike a RUNPATH, an RPATH also serves their own dependencies.
set_target_properties(outboard-server PROPERTIES INSTALL_RPATH "$ORIGIN")
target_link_options(outboard-server PRIVATE LINKER:--disable-new-dtags)
install(
  TARGETS outboard-server
  COMPONENT python
  RUNTIME_DEPENDENCIES PRE_INCLUDE_REGEXES prometheus civetweb PRE_EXCLUDE_REGEXES .*
  RUNTIME DESTINATION outboard/_built COMPONENT python
  LIBRARY DESTINATION outboard/_built COMPONENT python)
