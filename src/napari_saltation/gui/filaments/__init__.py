"""The widgets for neurofilaments."""
