"""The dock under the image, where results are read, checked and corrected."""
