# Added to a generated project, as an application's own program would be.
add_executable(driver "${CMAKE_CURRENT_LIST_DIR}/driver.cpp")
target_include_directories(driver PRIVATE npuport/src)
target_link_libraries(driver PRIVATE npuport)
if(NPUPORT_NCNN)
  target_compile_definitions(driver PRIVATE WITH_NCNN)
  target_sources(driver PRIVATE "${CMAKE_CURRENT_LIST_DIR}/negate_layer.cpp")
  set_source_files_properties("${CMAKE_CURRENT_LIST_DIR}/negate_layer.cpp" PROPERTIES COMPILE_OPTIONS -fno-rtti)
endif()
