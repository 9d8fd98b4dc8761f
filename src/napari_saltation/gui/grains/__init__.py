"""The widgets for sand."""
