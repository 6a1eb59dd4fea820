"""Offline segmentation of recorded bags, with result bags and reports. It does not need ROS."""
