"""The implementations of `oiparts doctor`, `demo`, `bench` and `soak`."""
