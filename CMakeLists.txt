# One ament package, built by colcon in a workspace or by pip through setup.py.
cmake_minimum_required(VERSION 3.21)
project(oiparts_ros)

if(SKBUILD)  # pip: ROS comes from wheels in the build environment
  set(Python3_EXECUTABLE "${Python_EXECUTABLE}")
  execute_process(COMMAND "${Python3_EXECUTABLE}" -c
    "import importlib.metadata as m; print(m.distribution('ros-ament-cmake').locate_file('../../..').resolve(), end='')"
    OUTPUT_VARIABLE ros_prefix COMMAND_ERROR_IS_FATAL ANY)
  list(PREPEND CMAKE_PREFIX_PATH "${ros_prefix}")
  set(ENV{AMENT_PREFIX_PATH} "${ros_prefix}")
  set(PYTHON_INSTALL_DIR ".")
  # The generated code only copies fields, and optimizing it takes most of the install's time.
  set(CMAKE_C_FLAGS_RELEASE "-DNDEBUG")
  set(CMAKE_CXX_FLAGS_RELEASE "-DNDEBUG")
endif()

find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(action_msgs REQUIRED)
find_package(sensor_msgs REQUIRED)

# The wheels export include paths of the machine that built them: drop those.
get_directory_property(imported IMPORTED_TARGETS)
list(FILTER imported INCLUDE REGEX "__rosidl_generator_py$")
foreach(target IN LISTS imported)
  get_property(dirs TARGET ${target} PROPERTY INTERFACE_INCLUDE_DIRECTORIES)
  foreach(dir IN LISTS dirs)
    if(NOT EXISTS "${dir}")
      list(REMOVE_ITEM dirs "${dir}")
    endif()
  endforeach()
  set_property(TARGET ${target} PROPERTY INTERFACE_INCLUDE_DIRECTORIES ${dirs})
endforeach()

# A ROS distribution has these two. The ROS wheels do not, so wire-compatible types are generated there.
foreach(package IN ITEMS tf2_msgs vision_msgs)
  if(NOT SKBUILD)
    find_package(${package} QUIET)
  endif()
  if(NOT ${package}_FOUND)
    add_subdirectory(oiparts_ros/messages/standard_interfaces/${package})
  endif()
endforeach()

file(GLOB interfaces RELATIVE "${PROJECT_SOURCE_DIR}" CONFIGURE_DEPENDS msg/*.msg srv/*.srv action/*.action)
rosidl_generate_interfaces(${PROJECT_NAME} ${interfaces} DEPENDENCIES std_msgs geometry_msgs sensor_msgs)

if(SKBUILD)  # the generated C++ files share large headers, which a unity build parses once
  foreach(package IN ITEMS ${PROJECT_NAME} vision_msgs)
    foreach(support IN ITEMS c cpp fastrtps_c fastrtps_cpp)  # not introspection_cpp, which then fails
      set_target_properties(${package}__rosidl_typesupport_${support} PROPERTIES UNITY_BUILD ON)
    endforeach()
  endforeach()
endif()

# Not ament_python_install_package(): rosidl has already called it for this name.
install(DIRECTORY ${PROJECT_NAME}/ DESTINATION "${PYTHON_INSTALL_DIR}/${PROJECT_NAME}"
  PATTERN __pycache__ EXCLUDE PATTERN definitions EXCLUDE PATTERN fastdds_large_images.xml EXCLUDE)
# In the checkout, these two are symbolic links.
install(FILES config/fastdds_large_images.xml DESTINATION "${PYTHON_INSTALL_DIR}/${PROJECT_NAME}/ros")
install(DIRECTORY msg/ DESTINATION "${PYTHON_INSTALL_DIR}/${PROJECT_NAME}/messages/definitions")
install(PROGRAMS scripts/oiparts_node scripts/pick_part scripts/print_pose DESTINATION lib/${PROJECT_NAME})
if(NOT SKBUILD)  # pip makes this command itself
  install(PROGRAMS scripts/oiparts DESTINATION bin)
endif()
install(DIRECTORY launch config DESTINATION share/${PROJECT_NAME} PATTERN __pycache__ EXCLUDE)
ament_export_dependencies(rosidl_default_runtime)
ament_package()
