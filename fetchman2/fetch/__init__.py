"""All that happens around one download: permits, pacing, retries, robots.txt, logins, proxies."""
