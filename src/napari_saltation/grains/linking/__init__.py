"""The parts of the linker: the motion model, how it is learned, and the passes through the frames that use it.

Only what Python calls is `@compiled`. The rest is `@inner`: it takes its caller's options and needs no
entry point or cache file of its own, which shortens the first compile.
"""
