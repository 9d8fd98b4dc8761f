"""From trajectories to hops, collisions and profiles."""
