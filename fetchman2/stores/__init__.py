"""After the commit: from the outbox to files, databases and S3."""
