# One part of one physical object, in one frame.

string object
string name
uint8 id                           # the part's value in label images
uint16 instance                    # shared by the parts of one physical object, within this frame only
float32 confidence                 # 0 to 1
uint32 area                        # pixels
sensor_msgs/RegionOfInterest roi

bool has_pose                      # false without valid depth; positions are then NaN
bool has_axis                      # false when the two longest extents are too similar to define x

# In the message's pose_frame_id: the centroid of the visible surface, with x the longest axis and z the
# shortest, facing the camera.
geometry_msgs/Pose pose
geometry_msgs/Vector3 size         # meters along the pose's axes
geometry_msgs/Point surface_point  # a measured point on the part (a ring's centroid is not on the ring)
uint32 track_id                    # the same physical object over time, from 1, never reused; 0 outside a stream
float32 detection_age              # seconds since the model last confirmed this object; 0 on a detected frame
bool truncated                     # the object touches the image's edge
geometry_msgs/Vector3 approach     # unit vector along which a gripper comes in to this part; NaN without a pose
