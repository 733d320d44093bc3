"""Shards that are read where they lie: TFRecord, ArrayRecord and plain tars."""
