"""The third step: follow filaments along a kymograph, or frame by frame with Camshift."""
