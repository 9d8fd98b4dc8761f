"""Sand: from a movie to grains, trajectories and hops."""
