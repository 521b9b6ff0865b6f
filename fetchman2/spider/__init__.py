"""The engine: it joins processor, scheduler, downloader and pipeline. Start at `task.py`."""
