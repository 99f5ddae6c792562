set(ncnn_ROOT "$ENV{ncnn_ROOT}" CACHE PATH "The folder of ncnn's C++ library, which holds lib/cmake/ncnn")
find_package(ncnn CONFIG QUIET HINTS "${ncnn_ROOT}" ${where})
if(NOT ncnn_FOUND)
  message(FATAL_ERROR "This bundle needs ncnn's C++ library. Unpack a release of it for your device, or build one, "
    "and pass -Dncnn_ROOT=FOLDER.")
endif()
# Its builds for Android hand these flags on, and the runtime reports errors as exceptions.
get_target_property(flags ncnn INTERFACE_COMPILE_OPTIONS)
if(flags)
  list(REMOVE_ITEM flags -fno-exceptions -fno-rtti)
  set_target_properties(ncnn PROPERTIES INTERFACE_COMPILE_OPTIONS "${flags}")
endif()
target_link_libraries(npuport PUBLIC ncnn)

# Those builds hold no type information for ncnn::Layer, so the one file that derives from it does without.
target_sources(npuport PRIVATE src/ncnn_layer.cpp)
set_source_files_properties(src/ncnn_layer.cpp PROPERTIES COMPILE_OPTIONS -fno-rtti)
