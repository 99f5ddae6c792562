# cmake -S examples/cpp -B build -DAPP=FOLDER, with what `npuport native` wrote and the flags that it printed.
cmake_minimum_required(VERSION 3.21)
project(examples CXX)

set(APP "" CACHE PATH "A project from `npuport native`")
if(NOT EXISTS "${APP}/engines.cmake")
  message(FATAL_ERROR "Write a project with `npuport native BUNDLE -o app`, and pass -DAPP=app.")
endif()
include("${APP}/engines.cmake")
add_subdirectory("${APP}/npuport" npuport)
include(kissfft.cmake)

foreach(example ctc detect generate ocr whisper)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE npuport)
  target_include_directories(${example} SYSTEM PRIVATE "${KISSFFT_INCLUDE_DIR}")
endforeach()
