"""Makes it visible when a scraper quietly returns less: fill rates, selector hits and the gate."""
