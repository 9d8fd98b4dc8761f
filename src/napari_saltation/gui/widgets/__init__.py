"""The dock widgets that napari.yaml lists."""
