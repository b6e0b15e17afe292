find_path(TLC_DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)

# What launches compiled code. It is part of libtlc and, with the plan and the targets, all of libtlc_launcher.
tlc_component(tlc_launch FOLDERS launcher)
target_include_directories(tlc_launch PUBLIC ${PROJECT_SOURCE_DIR}/dsl/include)
target_include_directories(tlc_launch SYSTEM PRIVATE ${TLC_DLPACK_INCLUDE_DIR})
target_link_libraries(tlc_launch PUBLIC tlc_cuda_headers Threads::Threads ${CMAKE_DL_LIBS})

set(plan ${PROJECT_SOURCE_DIR}/compiler/plan)
add_library(tlc_launcher SHARED
  ${plan}/formula.cpp ${plan}/json.cpp ${plan}/plan.cpp ${PROJECT_SOURCE_DIR}/compiler/target/target.cpp)
add_library(tlc::launcher ALIAS tlc_launcher)
set_target_properties(tlc_launcher PROPERTIES EXPORT_NAME launcher)
target_link_libraries(tlc_launcher PRIVATE tlc_launch nlohmann_json::nlohmann_json)
target_link_options(tlc_launcher PRIVATE LINKER:--no-undefined
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/tools/cmake/exports.map)
target_include_directories(tlc_launcher PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/dsl/include>)
target_compile_features(tlc_launcher PUBLIC cxx_std_20)

tlc_component(tlc_runtime MLIR FOLDERS cpu jit inspect)
target_include_directories(tlc_runtime PUBLIC ${PROJECT_SOURCE_DIR}/dsl/include)
target_include_directories(tlc_runtime SYSTEM PRIVATE ${TLC_DLPACK_INCLUDE_DIR})
target_link_libraries(tlc_runtime PUBLIC tlc_cuda_headers tlc_nvrtc ${CMAKE_DL_LIBS})
# The cache keys code on the build of the compiler.
target_link_options(tlc_runtime INTERFACE LINKER:--build-id=sha1)

add_subdirectory(python)
