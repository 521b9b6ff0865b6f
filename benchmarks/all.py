"""Every benchmark, one after the other. Run nothing beside it.

python benchmarks/all.py --small /usr/share/doc/postgresql-doc-15/html --web PAGES.jsonl.gz
"""

import argparse
import subprocess
import sys
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--small", required=True, metavar="CORPUS", help="a folder of HTML pages")
parser.add_argument("--web", required=True, metavar="CORPUS", help="labelled pages of the web")
parser.add_argument("--quick", action="store_true", help="to see that all work, not for figures")
small, web = (options := parser.parse_args()).small, options.web

failed = []
for script, *arguments in (
    ("crawl.py", "--small", small, "--web", web),
    ("features.py", small),
    ("scrapy_spiders.py", small, "--web", web),
    ("fleet.py",),
    ("download.py",),
    ("items.py", "--small", small, "--web", web),
    ("stores.py",),
    ("content.py", web),
    ("harvest.py", "--web", web),
    ("commoncrawl.py",),
    ("commoncrawl.py", "--corpus", web),
    ("migrate.py",),
):
    print(f"\n## {script}\n", flush=True)
    command = [sys.executable, Path(__file__).with_name(script), *arguments]
    if subprocess.call(command + ["--quick"] * options.quick):
        failed.append(script)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
