"""What lists and opens files: a folder, a zip or a tar."""
