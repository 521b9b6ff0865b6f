"""Many workers: their processes, the commands that act on all of them, and jobs on rq."""
