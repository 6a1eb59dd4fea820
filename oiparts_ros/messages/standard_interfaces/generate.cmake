if(SKBUILD)  # the wheel's own directory takes only oiparts_ros, so these go through its data directory
  execute_process(COMMAND "${Python3_EXECUTABLE}" -c
    "import os, sysconfig as s; print(os.path.relpath(s.get_path('purelib'), s.get_path('data')), end='')"
    OUTPUT_VARIABLE PYTHON_INSTALL_DIR COMMAND_ERROR_IS_FATAL ANY)
endif()
file(GLOB interfaces RELATIVE "${PROJECT_SOURCE_DIR}" msg/*.msg)
rosidl_generate_interfaces(${PROJECT_NAME} ${interfaces} DEPENDENCIES std_msgs geometry_msgs)
