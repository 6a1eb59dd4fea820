project(tf2_msgs)
include(../generate.cmake)
