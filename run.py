"""`python run.py [NAME] [options]` runs processors/NAME.py. With no NAME it runs the demo."""

import os
import sys
from contextlib import ExitStack

from fetchman2.cli.main import run_project
from samples.demo_site import serving

with ExitStack() as stack:
    is_demo = len(sys.argv) == 1 or sys.argv[1] == "demo" or sys.argv[1].startswith("-")
    if is_demo and "DEMO_URL" not in os.environ:
        os.environ["DEMO_URL"] = stack.enter_context(serving())
        os.environ["no_proxy"] = "127.0.0.1"
        sys.argv.append("--restart")  # The shop has a new port each time, so nothing can resume.
    run_project(__file__, default="demo")
