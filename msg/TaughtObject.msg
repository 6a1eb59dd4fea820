string name
string[] parts
uint16[] ids                           # of parts, in the same order
uint32 views
sensor_msgs/CompressedImage thumbnail  # a small JPEG of the first view, with its parts overlaid
bool is_active                         # false while active_objects leaves it out
