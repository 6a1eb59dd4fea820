# The part that one id in a label image stands for.

uint8 id
string object
string part
std_msgs/ColorRGBA color  # in overlays and markers
string mask_topic
