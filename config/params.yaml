# The node's parameters; `oiparts segment` and `oiparts replay` read the same file with --params-file.
# An omitted setting takes the preset's value. docs/node.md lists them all.
/**:
  ros__parameters:
    preset: realtime
    device: auto
    image_transport: raw
    depth_transport: raw
    depth_tolerance: 0.02
    depth_wait: 3.5
    max_rate: 0.0
    tracking: true
    publish_tf: false
    read_only: false
    # target_frame: base_link
    # active_objects: [mug]
    # library: /var/lib/robot/oiparts
    # exemplar_dir: /var/lib/robot/exemplars
    # cameras: [wrist, head]
