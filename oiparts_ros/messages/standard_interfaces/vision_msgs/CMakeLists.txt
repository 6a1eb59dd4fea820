project(vision_msgs)
include(../generate.cmake)
