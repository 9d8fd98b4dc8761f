"""The parts that every widget is built from."""
