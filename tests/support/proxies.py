"""Real HTTP and SOCKS5 proxies on loopback. Each connects onward from an address of its own."""

from support.services import Server, program


class HttpProxy(Server):
    def __init__(self, folder, source="127.0.0.1", login=None):
        super().__init__(folder)
        self.source = source
        self.url = f"http://{':'.join(login) + '@' if login else ''}127.0.0.1:{self.port}"
        (self.folder / "proxy.conf").write_text(
            f"Port {self.port}\nListen 127.0.0.1\nBind {source}\nMaxClients 200\nLogLevel Error\n"
            + (f"BasicAuth {' '.join(login)}\n" if login else "")
        )
        self.command = [program("tinyproxy"), "-d", "-c", self.folder / "proxy.conf"]


class SocksProxy(Server):
    def __init__(self, folder, source="127.0.0.1", login=None):
        super().__init__(folder)
        self.source = source
        self.url = f"socks5://{':'.join(login) + '@' if login else ''}127.0.0.1:{self.port}"
        self.command = [program("microsocks"), "-i", "127.0.0.1", "-p", self.port, "-b", source]
        self.command += ["-u", login[0], "-P", login[1]] if login else []
