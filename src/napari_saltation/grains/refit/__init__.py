"""Go back to the pixels where a trajectory lacks a clear detection, and fit overlapping grains together."""
