"""The first two steps: trace each axon's path, and read its kymograph."""
