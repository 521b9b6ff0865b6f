"""The things that turn a request into a response: libcurl, a browser, requests and curl_cffi."""
