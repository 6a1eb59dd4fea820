# All parts detected in one frame.

std_msgs/Header header  # the source image's, unchanged
uint32 revision         # of the LabelInfo that defines these ids
Part[] parts
string pose_frame_id    # the frame of every pose and vector in the message
