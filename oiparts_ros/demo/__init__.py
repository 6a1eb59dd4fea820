"""The sample scene of `oiparts demo`, `bench` and `soak`."""
