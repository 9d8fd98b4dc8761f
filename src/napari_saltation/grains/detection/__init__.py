"""The stages of the detector, from `survey` and `background` to `finder` and `screening`."""
