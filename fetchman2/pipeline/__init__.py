"""Before the commit: the chain of pipelines, cleaning, and files that items name."""
