# For rv1103, rv1106 and their b variants. As for the vendor's examples, RK_RV1106_TOOLCHAIN is the path of the
# compiler without "-g++". If it is not set, the compiler must be on the PATH.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR arm)
set(prefix "$ENV{RK_RV1106_TOOLCHAIN}")
if(NOT prefix)
  set(prefix arm-rockchip830-linux-uclibcgnueabihf)
endif()
find_program(CMAKE_CXX_COMPILER "${prefix}-g++")
if(NOT CMAKE_CXX_COMPILER)
  message(FATAL_ERROR "This preset needs the vendor's 32-bit uClibc compiler, and ${prefix}-g++ was not found. "
    "It comes with the board's SDK. Set RK_RV1106_TOOLCHAIN to FOLDER/bin/arm-rockchip830-linux-uclibcgnueabihf.")
endif()

# The headers and libraries of this machine are of no use.
set(CMAKE_FIND_ROOT_PATH "${CMAKE_CURRENT_LIST_DIR}")
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
