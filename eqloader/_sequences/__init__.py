"""Views that cut sequences into windows, or pack them into rows."""
