"""Every kind of step, by name. Other packages add theirs under the entry point fetchman2.steps."""

from functools import cache
from importlib.metadata import entry_points
from typing import Any

from fetchman2.catalog import load
from fetchman2.errors import UsageError, did_you_mean

BUILT_IN = {
    "crawler": "crawler:Crawler",
    "cache": "cache:CacheStep",
    "typeguess": "steps.simple:TypeGuess",
    "drop": "steps.simple:Drop",
    "inserter": "steps.simple:Inserter",
    "changetype": "steps.simple:ChangeType",
    "publish": "steps.simple:Publish",
    "template": "steps.templates:Template",
    "templateauto": "steps.templates:TemplateAuto",
    "sitemapper": "steps.guesses:SiteMapper",
    "indexguess": "steps.guesses:IndexGuess",
    "titleguess": "steps.guesses:TitleGuess",
    "attachmentguess": "steps.guesses:AttachmentGuess",
    "hideguess": "steps.guesses:HideGuess",
    "urltidy": "steps.urltidy:UrlTidy",
    "addfolders": "steps.addfolders:AddFolders",
    "ploneupload": "plone.upload:Upload",
    "ploneupdate": "plone.steps:Update",
    "plonehide": "plone.steps:Hide",
    "plonepublish": "plone.steps:Transition",
    "plonealias": "plone.steps:Alias",
    "ploneprune": "plone.prune:Prune",
    "localupload": "steps.outputs:LocalUpload",
    "markdown": "steps.outputs:Markdown",
    "redirectmap": "steps.redirectmap:RedirectMap",
    "report": "steps.report:Report",
}
# What funnelweb's users write when they add a section of their own.
TRANSMOGRIFIER_NAMES = {
    "collective.transmogrifier.sections.inserter": "inserter",
    "collective.transmogrifier.sections.condition": "drop",
    "transmogrify.webcrawler": "crawler",
    "transmogrify.webcrawler.cache": "cache",
    "transmogrify.webcrawler.typerecognitor": "typeguess",
    "transmogrify.htmlcontentextractor": "template",
}


@cache
def blueprint_named(name: str) -> Any:
    """A built-in one, an entry point, or `module:name`."""
    if path := BUILT_IN.get(TRANSMOGRIFIER_NAMES.get(name, name)):
        return load(f"fetchman2.migrate.{path}")
    offered = entry_points(group="fetchman2.steps")
    try:
        if name in offered.names:
            return offered[name].load()
        if ":" in name:
            return load(name)
    except (ImportError, AttributeError) as error:
        raise UsageError(f"cannot load the step {name!r}: {error}") from None
    raise UsageError(f"unknown step {name!r}. {did_you_mean(name, [*BUILT_IN, *offered.names])}")
