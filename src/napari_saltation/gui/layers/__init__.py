"""Tables and images as napari layers, and back."""
