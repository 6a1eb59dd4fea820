# The colcon route of docs/install.md, with the weights inside, so that the container needs no network.
# DISTRO is lyrical or jazzy.
ARG DISTRO=lyrical
FROM ros:${DISTRO}-ros-base

RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3-venv ros-$ROS_DISTRO-tf2-msgs ros-$ROS_DISTRO-vision-msgs \
    && rm -rf /var/lib/apt/lists/*
RUN python3 -m venv --system-site-packages /opt/venv
ENV PATH=/opt/venv/bin:$PATH HF_HOME=/opt/models ROS_HOME=/data

WORKDIR /opt/workspace
COPY . src/oiparts_ros
RUN pip install --no-cache-dir --upgrade pip && pip install --no-cache-dir --only-deps "./src/oiparts_ros[studio]"
RUN . /opt/ros/$ROS_DISTRO/setup.sh \
 && python -m colcon build --cmake-args -DPython3_EXECUTABLE=/opt/venv/bin/python \
 && . install/setup.sh \
 && oiparts download

VOLUME /data
ENTRYPOINT ["/bin/sh", "-c", ". /opt/workspace/install/setup.sh && exec oiparts \"$@\"", "oiparts"]
CMD ["node"]
