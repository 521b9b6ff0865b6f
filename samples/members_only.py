"""A site with a login, a page that needs JavaScript, and pictures to keep.

python samples/demo_site.py &
fetchman2 run samples/members_only.py -a url=http://127.0.0.1:8000/ -o members.jsonl
"""

import os

from fetchman2 import BaseProcessor, ImagesPipeline, Request


class MembersOnly(BaseProcessor):
    spider_id = "members"
    url = "http://127.0.0.1:8000/"
    pipelines = [ImagesPipeline("covers")]

    def login(self):
        page = self.fetch(self.url + "login")
        password = os.environ.get("SHOP_PASSWORD", "secret")
        return self.fetch(page.form({"user": "reader", "password": password})).ok

    def logged_out(self, response):
        return response.status_code == 401 or "/login" in response.headers.get("Location", "")

    def start_requests(self):
        yield Request(self.url + "account", callback=self.account)
        yield Request(self.url + "app", callback=self.app, render="#books li")
        yield Request(self.url + "book/1", callback=self.book)

    def account(self, response):
        yield {"orders": response.css(".orders::text").get()}

    def app(self, response):
        yield {"titles": response.css("#books li::text").getall()}

    def book(self, response):
        yield {"image_urls": [response.nice_join(response.css(".cover::attr(src)").get())]}
