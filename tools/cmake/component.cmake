# How the parts of libtlc are compiled.

add_library(tlc_options INTERFACE)
target_compile_options(tlc_options INTERFACE
  -Wall -Wextra -Wno-unused-parameter -Wno-missing-field-initializers -ffunction-sections -fdata-sections)
target_link_options(tlc_options INTERFACE LINKER:--gc-sections)
target_include_directories(tlc_options INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(tlc_options INTERFACE fmt::fmt-header-only)

# tlc_component(NAME [MLIR] [FOLDERS folder...]) makes an object library of every .cpp below those folders,
# or below the current one. With MLIR it may include the compiler's headers.
function(tlc_component name)
  cmake_parse_arguments(ARG "MLIR" "" "FOLDERS" ${ARGN})
  if(NOT ARG_FOLDERS)
    set(ARG_FOLDERS ${CMAKE_CURRENT_SOURCE_DIR})
  endif()
  list(TRANSFORM ARG_FOLDERS APPEND /*.cpp)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARG_FOLDERS})
  add_library(${name} OBJECT ${sources})
  target_link_libraries(${name} PUBLIC tlc_options)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/include)
    target_include_directories(${name} PUBLIC include)
  endif()
  if(ARG_MLIR)
    target_link_libraries(${name} PUBLIC tlc_mlir nlohmann_json::nlohmann_json)
    target_include_directories(${name} SYSTEM PUBLIC ${PROJECT_BINARY_DIR}/generated)
    target_precompile_headers(${name} PRIVATE ${PROJECT_SOURCE_DIR}/compiler/mlir.h)
    add_dependencies(${name} tlc_generated)
  endif()
  set_property(GLOBAL APPEND PROPERTY TLC_COMPONENTS ${name})
endfunction()

# tlc_tablegen(FILE.td OUTPUT FLAGS...) writes generated/<FILE's folder>/OUTPUT.
function(tlc_tablegen source output)
  cmake_path(GET source PARENT_PATH folder)
  set(output ${PROJECT_BINARY_DIR}/generated/compiler/${folder}/${output})
  cmake_path(GET output PARENT_PATH output_folder)
  file(MAKE_DIRECTORY ${output_folder})
  add_custom_command(OUTPUT ${output}
    COMMAND ${LLVM_TOOLS_BINARY_DIR}/mlir-tblgen ${ARGN} -I ${PROJECT_SOURCE_DIR} -I ${LLVM_INCLUDE_DIR}
            compiler/${source} -o ${output} -d ${output}.d --write-if-changed
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    DEPENDS ${source} DEPFILE ${output}.d)
  set_property(GLOBAL APPEND PROPERTY TLC_GENERATED ${output})
endfunction()
