"""Files at a URL: requests, the cache of their ranges, and uploads."""
