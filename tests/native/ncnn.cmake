# The cheapest build of ncnn that still packs channels and pads them, as the builds for phones do.
set(CMAKE_BUILD_TYPE Release CACHE STRING "")
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG" CACHE STRING "")
foreach(feature
    AVX BF16 BUILD_BENCHMARK BUILD_EXAMPLES BUILD_TOOLS C_API FORCE_INLINE PIXEL PIXEL_AFFINE PIXEL_DRAWING PIXEL_ROTATE
    RUNTIME_CPU VULKAN)
  set(NCNN_${feature} OFF CACHE BOOL "")
endforeach()
# npuport writes none of these layers.
foreach(layer
    bnll detectionoutput diag einsum fold inversespectrogram multiheadattention mvn priorbox proposal
    psroipooling roipooling rotaryembed spectrogram statisticspooling unfold yolodetectionoutput
    yolov3detectionoutput)
  set(WITH_LAYER_${layer} OFF CACHE BOOL "")
endforeach()
# These are the defaults for Android, which ncnn's release workflow leaves as they are.
set(NCNN_DISABLE_RTTI ON CACHE BOOL "")
set(NCNN_DISABLE_EXCEPTION ON CACHE BOOL "")
