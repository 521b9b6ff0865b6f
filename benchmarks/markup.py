"""What each workload puts into page `number` of `count`."""

import json
from random import Random

WORDS = "red wool winter coat with hood light rain boots for kids and warm cotton scarf".split()  # noqa: SIM905
PAGES_A_HOST = 4


def phrase(dice: Random, length: int) -> str:
    return " ".join(dice.choices(WORDS, k=length))


def anchors(numbers: list[int]) -> str:
    return "".join(f'<a href="/site/{n}.html">page {n}</a>' for n in numbers)


def links(dice: Random, number: int, count: int) -> str:
    """To the next two pages of a tree, so that all are reached, and to 18 at random."""
    children = [(2 * number + step) % count for step in (1, 2)]
    return anchors(children + [dice.randrange(count) for _ in range(18)])


def links_of_host(_dice: Random, number: int, _count: int) -> str:
    first = number - number % PAGES_A_HOST
    return anchors([*range(first, first + PAGES_A_HOST)])


def new_links(dice: Random, number: int, _count: int) -> str:
    """A menu of 20, and 130 that no other page has, in four spellings."""
    forms = "/unseen/{}", "/unseen/{}.html", "../unseen/{}", "/unseen/?from=list&amp;item={}"
    slugs = (f"{phrase(dice, 2).replace(' ', '-')}-{number}-{n}" for n in range(130))
    hrefs = [f"/unseen/menu-{n}" for n in range(20)] + [dice.choice(forms).format(s) for s in slugs]
    return "".join(f'<li><a class="entry" href="{h}">{phrase(dice, 4)}</a></li>' for h in hrefs)


def rows(dice: Random, number: int, _count: int) -> str:
    return "".join(
        f"""<div class="bench-row tile"><a href="/item/{n}"><img src="/photo/{n}.jpg" alt=""></a>
        <div class="text"><h3><a href="/item/{n}">{phrase(dice, 5)}</a></h3>
        <p>{phrase(dice, 20)}</p><ul>{f"<li>{phrase(dice, 1)}</li>" * (n % 5)}</ul>
        <div><span class="price">${dice.randrange(200)}.50</span><span>In stock</span></div>
        <button type="button">Buy</button></div></div>"""
        for n in range(number * 40, number * 40 + 40)
    )


def scripted_rows(dice: Random, number: int, count: int) -> str:
    markup = json.dumps(rows(dice, number, count))
    return f'<div id="shop"></div><script>shop.innerHTML = {markup}</script>'


def table(dice: Random, _number: int, _count: int) -> str:
    labels = "Brand", "Model", "Colour", "Size", "Weight", "Origin", "Stock"
    cells = "".join(f"<tr><th>{label}:</th><td>{phrase(dice, 2)}</td></tr>" for label in labels)
    return f'<h1 id="bench-name"> {phrase(dice, 4)} </h1><table>{cells}</table>'


def scripts(dice: Random, number: int, _count: int) -> str:
    address = {"streetAddress": f"{number} {phrase(dice, 2)}"}
    shop = json.dumps({"@type": "Store", "name": phrase(dice, 3), "address": address})
    return f"""<script id="bench-shop" type="application/ld+json">{shop}</script>
        <script>benchMap({{lat: {dice.uniform(0, 90):.5f}, zoom: 12}})</script>"""


def products(dice: Random, number: int, _count: int) -> str:
    def product(n: int) -> dict[str, object]:
        variants = [
            {"id": 4 * n + v, "size": size, "price": f"{dice.uniform(1, 99):.2f}", "left": v}
            for v, size in enumerate(("S", "M", "L", "XL"))
        ]
        photos = [{"url": f"https://photos.test/{n}-{v}.jpg", "width": 640} for v in range(3)]
        texts = {"title": phrase(dice, 6), "text": phrase(dice, 90), "brand": phrase(dice, 1)}
        tags = dice.sample(WORDS, 5)
        return {"id": n, **texts, "tags": tags, "variants": variants, "photos": photos}

    return json.dumps({"products": [*map(product, range(number * 250, number * 250 + 250))]})
