"""A page's main text, Markdown and keywords, and the templates of a site. It knows no crawling."""

from fetchman2.content.learning import learn_templates
from fetchman2.content.markdown import to_markdown
from fetchman2.content.page import Content, extract
from fetchman2.content.templates import Template, Templates

__all__ = ["Content", "Template", "Templates", "extract", "learn_templates", "to_markdown"]
