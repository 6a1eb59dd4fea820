"""Conversion between messages and arrays or results, for rclpy and rosbags types. Does not import ROS."""
