"""Go back to the pixels where grains crowd, and fit overlapping grains together along their trajectories."""
