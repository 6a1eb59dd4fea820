"""Generic infrastructure: files, caches, devices, clusters, profiling and image resizing."""
