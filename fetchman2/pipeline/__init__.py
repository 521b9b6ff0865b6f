"""An item's way out: the user's pipelines, the outbox's exporter, and files."""
