"""Movie files. `formats` lists them, and each has a module with its `MovieReader`."""
