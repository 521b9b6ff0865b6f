"""Other ways to get a response than libcurl: grequests, a browser, an archive."""
