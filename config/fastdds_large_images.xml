<?xml version="1.0"?>
<!--
  Fast DDS's default buffers are smaller than one camera frame, so images arrive late or are lost.
  The node and its clients load this file themselves. For a camera, set FASTDDS_DEFAULT_PROFILES_FILE to
  it, or FASTRTPS_DEFAULT_PROFILES_FILE on Jazzy and Humble.
-->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_shared_memory</transport_id>
      <type>SHM</type>
      <!-- 28 MiB, so that a node and a client fit in a Docker container's default /dev/shm of 64 MiB. -->
      <segment_size>29360128</segment_size>
      <maxMessageSize>8388608</maxMessageSize>
      <port_queue_capacity>2048</port_queue_capacity>
    </transport_descriptor>
    <!-- For other machines. Linux caps these buffers at net.core.wmem_max and net.core.rmem_max. -->
    <transport_descriptor>
      <transport_id>large_udp</transport_id>
      <type>UDPv4</type>
      <sendBufferSize>8388608</sendBufferSize>
      <receiveBufferSize>8388608</receiveBufferSize>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="large_images" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>large_shared_memory</transport_id>
        <transport_id>large_udp</transport_id>
      </userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
    </rtps>
  </participant>
</profiles>
