"""What a processor is told, and keeps, as a run begins, resumes and ends."""
