"""Every kind of step, by name. Other packages add theirs under the entry point fetchman2.steps."""

from functools import cache
from importlib.metadata import entry_points
from typing import Any

from fetchman2.catalog import load
from fetchman2.errors import UsageError, did_you_mean
from fetchman2.migrate.funnelweb import BLUEPRINTS

BUILT_IN = {
    "crawler": "crawler:Crawler",
    "cache": "cache:CacheStep",
    "typeguess": "steps.simple:TypeGuess",
    "drop": "steps.simple:Drop",
    "inserter": "steps.simple:Inserter",
    "changetype": "steps.simple:ChangeType",
    "publish": "steps.simple:Publish",
    "template": "steps.templates:Template",
    "templateauto": "steps.templateauto:TemplateAuto",
    "audit": "steps.audit:Audit",
    "sitemapper": "steps.guesses:SiteMapper",
    "indexguess": "steps.guesses:IndexGuess",
    "titleguess": "steps.guesses:TitleGuess",
    "attachmentguess": "steps.guesses:AttachmentGuess",
    "hideguess": "steps.guesses:HideGuess",
    "urltidy": "steps.urltidy:UrlTidy",
    "relinker": "steps.urltidy:Relinker",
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


@cache
def blueprint_named(name: str) -> Any:
    """A built-in one, an entry point, or `module:name`."""
    if path := BUILT_IN.get(BLUEPRINTS.get(name, name)):
        return load(f"fetchman2.migrate.{path}")
    offered = entry_points(group="fetchman2.steps")
    try:
        if name in offered.names:
            return offered[name].load()
        if ":" in name:
            return load(name)
    except (ImportError, AttributeError) as error:
        raise UsageError(f"cannot load the step {name!r}: {error}") from None
    known = [*(BLUEPRINTS if "." in name else BUILT_IN), *offered.names]
    raise UsageError(f"unknown step {name!r}. {did_you_mean(name, known)}")
