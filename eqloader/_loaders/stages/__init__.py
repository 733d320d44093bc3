"""The stages of a pipeline, from reading samples to transforming them on the device."""
