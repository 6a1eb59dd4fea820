# One labeled image of a taught object.
string view_id                         # stays the same for as long as the view exists
bool is_negative                       # shows what the object is not
string[] parts
sensor_msgs/CompressedImage thumbnail  # a small JPEG, with the labels drawn on it
