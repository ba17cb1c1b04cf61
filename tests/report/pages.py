"""A written report, as its reader sees it."""

import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import mrjax as mr


class Page(HTMLParser):
    """The report of ``subject``, or with None the one that is in the folder already."""

    def __init__(self, subject, folder):
        super().__init__()
        if subject is not None:
            mr.write_report(subject, folder / "report.html")
        self.source = (folder / "report.html").read_text(encoding="utf-8")
        self.tags, self.ids, self.links, self.text = set(), [], [], ""
        self.feed(self.source)
        self.text = " ".join(self.text.split())
        self.images = [link for link in self.links if not link.startswith("#")]
        self.figures = [base64.b64decode(link.partition(",")[2]) for link in self.images]
        self.drawn = [
            {text.strip() for text in ElementTree.fromstring(svg).itertext()} for svg in self.figures
        ]
        assert len(set(self.ids)) == len(self.ids)
        assert {link[1:] for link in self.links if link.startswith("#")} <= set(self.ids)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.ids += [value for name, value in attrs if name == "id"]
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data
