"""Files of sound and video: their headers, and parts of them, decoded."""
