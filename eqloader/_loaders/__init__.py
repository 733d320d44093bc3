"""The two data loaders, and the pipeline that runs a loader's stages."""
