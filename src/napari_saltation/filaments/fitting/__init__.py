"""The third step: fit everything that moves on a kymograph together, as summed light."""
