"""What decodes the images. Only the `dali_*` modules import DALI."""
