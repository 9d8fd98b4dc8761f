"""The parts of the linker: the motion model, how it is learned, and the sweeps that use it."""
