"""Getting into a site: logins, proxies and a browser's cookies. Each is loaded when it is used."""
