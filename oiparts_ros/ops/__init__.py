"""Pure tensor functions that run on any device."""
