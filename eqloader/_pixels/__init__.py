"""Image files, geometry and resampling, for the packages that handle pixels."""
