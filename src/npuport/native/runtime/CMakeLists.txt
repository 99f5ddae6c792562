# The npuport runtime: add this folder, and link to `npuport`.
cmake_minimum_required(VERSION 3.21)
project(npuport CXX)

option(NPUPORT_RKNN "Run NPU stages; needs RKNN_SDK" OFF)
option(NPUPORT_NCNN "Run ncnn stages; needs ncnn_ROOT" OFF)
option(NPUPORT_ONNXRUNTIME "Run CPU stages; needs onnxruntime_ROOT" OFF)
option(NPUPORT_JNI "Build the library of the Java binding" OFF)
option(NPUPORT_REPLAY "Build the program that replays golden samples" ON)

add_library(npuport STATIC
  src/bundle.cpp src/cached_decoder.cpp src/decoder.cpp src/detector.cpp src/detector_pool.cpp src/gate.cpp
  src/generator.cpp src/golden.cpp src/graph.cpp src/image.cpp src/json.cpp src/load_check.cpp src/manifest.cpp
  src/model.cpp src/operator.cpp src/search.cpp src/tensor.cpp src/text_reader.cpp)
target_include_directories(npuport PUBLIC include)
target_compile_features(npuport PUBLIC cxx_std_17)
set_target_properties(npuport PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)

find_package(Threads REQUIRED)
target_link_libraries(npuport PUBLIC Threads::Threads PRIVATE ${CMAKE_DL_LIBS})

if(ANDROID)
  target_link_libraries(npuport PRIVATE log)
  # Android 15 may have pages of 16 KB, and an NDK before r28 aligns to 4 KB. Whatever links to npuport gets this.
  target_link_options(npuport INTERFACE "LINKER:-z,max-page-size=16384")
endif()

include(cmake/json.cmake)

# An engine's folder lies outside any sysroot, and this machine's own libraries are of no use to another.
set(where NO_CMAKE_FIND_ROOT_PATH)
if(CMAKE_CROSSCOMPILING)
  list(APPEND where NO_DEFAULT_PATH)
endif()
foreach(engine RKNN NCNN ONNXRUNTIME)
  if(NPUPORT_${engine})
    string(TOLOWER ${engine} name)
    target_sources(npuport PRIVATE src/${name}_engine.cpp)
    target_compile_definitions(npuport PRIVATE NPUPORT_${engine})
    include(cmake/${name}.cmake)
  endif()
endforeach()

if(NPUPORT_REPLAY)
  add_executable(replay replay/main.cpp)
  target_include_directories(replay PRIVATE src)
  target_link_libraries(replay PRIVATE npuport)
  set_target_properties(replay PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}")
endif()

if(NPUPORT_JNI)
  add_library(npuport_jni SHARED jni/binding.cpp jni/detector_binding.cpp)
  target_include_directories(npuport_jni PRIVATE jni)
  target_link_libraries(npuport_jni PRIVATE npuport)
  if(NOT ANDROID)
    # FindJNI would also ask for the JVM's libraries, which a binding does not link to, and misses headless JDKs.
    find_program(JAVAC javac HINTS "$ENV{JAVA_HOME}/bin" NO_CMAKE_FIND_ROOT_PATH REQUIRED)
    file(REAL_PATH "${JAVAC}" javac)
    cmake_path(SET jdk NORMALIZE "${javac}/../../include")
    string(TOLOWER ${CMAKE_HOST_SYSTEM_NAME} host)
    target_include_directories(npuport_jni SYSTEM PRIVATE "${jdk}" "${jdk}/${host}")
    set_target_properties(npuport_jni PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}")
  endif()
endif()
