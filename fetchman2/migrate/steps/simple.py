"""Steps that look at one item at a time."""

from collections.abc import Iterator

from fetchman2.migrate.config import Option
from fetchman2.migrate.items import HTML_TYPES, Item, old_paths
from fetchman2.migrate.step import Step

IMAGE_TYPES = {f"image/{kind}" for kind in ("png", "jpeg", "gif", "webp", "svg+xml", "bmp", "avif")}


class TypeGuess(Step):
    """Sets _type: Document, Image, Link (a redirect to another site) or File."""

    def change(self, item: Item) -> None:
        mimetype = item.get("_mimetype")
        kind = "Document" if mimetype in HTML_TYPES else "Link" if "remoteUrl" in item else "File"
        self.debug(item, item.setdefault("_type", "Image" if mimetype in IMAGE_TYPES else kind))


class Drop(Step):
    """Takes items out of the migration."""

    declared = {
        "condition": Option(
            "python:not (item.get('_mimetype', '').endswith(('javascript', '/css', '/plain'))\n"
            "or item['_path'].endswith('.class'))",
            "Which items to keep; python:False turns the step off",
        )
    }

    def run(self, items: Iterator[Item]) -> Iterator[Item]:
        for item in items:
            if self.applies(item):
                yield item
            else:
                self.debug(item, "dropped")
                self.migration.skipped |= dict.fromkeys(old_paths(item), f"dropped by {self.name}")
                self.migration.old_site.left_out.update(old_paths(item))


class Inserter(Step):
    """Sets a key on each item."""

    declared = {
        "key": Option("", "An expression for the key's name"),
        "value": Option("", "An expression for its value; empty: the step is off"),
    }

    def prepare(self) -> bool:
        if self.options["value"] and not self.options["key"]:
            raise self.options.error("key", "name the key to set, such as string:subjects.")
        self.key, self.value = self.expression("key"), self.expression("value")
        return bool(self.options["value"])

    def run(self, items: Iterator[Item]) -> Iterator[Item]:
        for item in items:
            if self.applies(item, key=(key := self.key(item))):
                item[key] = self.value(item, key=key)
                self.debug(item, f"{key} = {item[key]!r}")
            yield item


class ChangeType(Inserter):
    """Gives items other Plone types."""

    declared = {"key": Option("string:_type", "The key to set")}


class Publish(Inserter):
    """Chooses the workflow transitions that plonepublish makes."""

    declared = {
        "key": Option("string:_transitions", "The key to set"),
        "value": Option("python:['publish']", "An expression for the transitions"),
        "condition": Option("python:item.get('_type') != 'Image'", "Which items get them"),
    }
