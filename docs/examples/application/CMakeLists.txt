# An application with a kernel of its own. It uses an installed tlc, or builds the one at TLC_REPOSITORY.
cmake_minimum_required(VERSION 3.25)
project(application LANGUAGES CXX)

if(TLC_REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(tlc GIT_REPOSITORY ${TLC_REPOSITORY} GIT_TAG ${TLC_REVISION})
  FetchContent_MakeAvailable(tlc)
else()
  find_package(tlc 0.1 REQUIRED)
endif()

add_executable(application main.cpp)
target_link_libraries(application PRIVATE tlc::tlc)
