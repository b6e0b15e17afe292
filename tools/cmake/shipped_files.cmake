# The files that libtlc looks for relative to itself: the public headers, to compile a user's .cpp file, and
# the shipped kernels' sources, to explain them. The build folder has links where an installation has copies.

function(tlc_ship folder destination)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/${folder}/)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/${folder} ${ARGN})
  list(FILTER files EXCLUDE REGEX "^include/")
  foreach(file IN LISTS files)
    list(APPEND TLC_SHIPPED_SOURCES ${PROJECT_SOURCE_DIR}/${folder}/${file})
    list(APPEND TLC_SHIPPED_DESTINATIONS ${destination}/${file})
  endforeach()
  return(PROPAGATE TLC_SHIPPED_SOURCES TLC_SHIPPED_DESTINATIONS)
endfunction()

foreach(folder dsl runtime kernels)
  tlc_ship(${folder}/include include *.h)
endforeach()
tlc_ship(kernels share/tlc/kernels *.cpp *.h)

file(REMOVE_RECURSE ${PROJECT_BINARY_DIR}/include/tl ${PROJECT_BINARY_DIR}/share/tlc)
foreach(source destination IN ZIP_LISTS TLC_SHIPPED_SOURCES TLC_SHIPPED_DESTINATIONS)
  cmake_path(GET destination PARENT_PATH folder)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
  file(REAL_PATH ${PROJECT_BINARY_DIR}/${folder} folder)
  file(RELATIVE_PATH source ${folder} ${source})
  file(CREATE_LINK ${source} ${PROJECT_BINARY_DIR}/${destination} SYMBOLIC)
endforeach()
