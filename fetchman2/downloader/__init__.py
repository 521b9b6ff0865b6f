"""From a request to a response: the contract, libcurl, cookies, robots.txt and redirects."""
