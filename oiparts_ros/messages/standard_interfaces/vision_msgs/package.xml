<?xml version="1.0"?>
<package format="3">
  <name>vision_msgs</name>
  <version>0.0.0</version>
  <description>The types of vision_msgs that oiparts_ros uses, for installations without ROS</description>
  <maintainer email="oiparts@example.com">oiparts_ros maintainers</maintainer>
  <license>Apache-2.0</license>
  <member_of_group>rosidl_interface_packages</member_of_group>
</package>
