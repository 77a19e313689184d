"""The console, as headless Chromium shows it.

With CONSOLE_SCREENSHOT set to a path, the picture of the README is taken again.
"""

import os
import random
import shutil
import subprocess
from dataclasses import dataclass, field
from html.parser import HTMLParser

import pyarrow as pa
import pytest
from api import MOR, connect
from server import PATIENCE_SECONDS

HOSTILE = "\"'><img src=x onerror=alert(1)><script>document.title='owned'</script>&amp;"


@dataclass
class Element:
    tag: str
    attributes: dict
    children: list = field(default_factory=list)
    text: str = ""

    def all(self, tag=None, **attributes):
        """The descendants that match. The attribute `kind` stands for one of the classes."""
        for child in self.children:
            have = child.attributes | {"kind": (child.attributes.get("class") or "").split()}
            if tag in (None, child.tag) and all(
                v in have.get(k, "") for k, v in attributes.items()
            ):
                yield child
            yield from child.all(tag, **attributes)

    def count(self, tag=None, **attributes):
        return len(list(self.all(tag, **attributes)))


class Document(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.open = [Element("document", {})]
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        element = Element(tag, dict(attributes))
        self.open[-1].children.append(element)
        if tag not in ("meta", "link", "img"):
            self.open.append(element)

    def handle_endtag(self, tag):
        self.open.pop()

    def handle_data(self, data):
        for element in self.open:
            element.text += data


@pytest.fixture
def browse(tmp_path):
    """Gives the page as Chromium has built it."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "these tests need Chromium on the PATH"
    command = [chromium, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run"]
    command += ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    command += [f"--user-data-dir={tmp_path / 'profile'}", "--enable-logging=stderr"]
    command += ["--no-sandbox"] if os.geteuid() == 0 else []

    def load(url, *flags):
        run = {"capture_output": True, "text": True, "timeout": 2 * PATIENCE_SECONDS}
        outcome = subprocess.run([*command, *flags, "--dump-dom", url], check=True, **run)
        # A style or an asset that the page's policy blocked would be logged there.
        assert ":CONSOLE" not in outcome.stderr
        return Document(outcome.stdout).open[0]

    return load


def fill_a_warehouse(db):
    dice, cities = random.Random(7), ["Lima", "Oslo", "Seoul", "Tunis"]

    def trips(keys):
        fares = [dice.uniform(3, 80) for _ in keys]
        return pa.table({"id": keys, "city": [cities[it % 10 // 3] for it in keys], "fare": fares})

    db.execute(
        f"CREATE TABLE trips (id BIGINT, city STRING, fare DOUBLE) PARTITIONED BY (city) {MOR}"
    )
    db.upsert("trips", trips(range(12_000)))
    for step in range(17):
        last_digits = dice.sample(range(10), 2)
        keys = dice.sample(range(12_000), dice.randrange(100, 900))
        db.upsert("trips", trips([it for it in keys if it % 10 in last_digits]))
        if step == 5:
            db.execute("CALL run_compaction(table => 'trips')")
        if step == 9:
            db.execute("CALL run_clean(table => 'trips', retain_commits => 2)")
        if step == 13:
            db.execute("ALTER TABLE trips PARTITION (city = 'Oslo') COMPACT 'major' AND WAIT")
    db.execute("CREATE TABLE zones (id BIGINT PRIMARY KEY, city STRING) PARTITIONED BY (city)")
    for count in (200, 900, 2000, 2600):
        db.upsert("zones", trips([it for it in range(count) if it % 10 < 4]).drop_columns("fare"))


def test_timelines_file_groups_workers_locks_and_compactions(own_server, browse, tmp_path):
    picture = os.environ.get("CONSOLE_SCREENSHOT") or tmp_path / "console.png"
    with connect(own_server) as db:
        fill_a_warehouse(db)
        db.execute("LOCK TABLE zones SHARED")
        flags = f"--screenshot={picture}", "--window-size=1200,590", "--hide-scrollbars"
        page = browse(own_server.http_url, *flags)
        for card, table in zip(next(page.all("main")).children, ["trips", "zones"], strict=True):
            assert f"default.{table}" in next(card.all("h2")).text
            instants = db.query(f"SHOW TIMELINE {table}")["requested_time"].to_pylist()
            marks = [it.text.split()[1].rstrip(",") for it in card.all("g", kind="instant")]
            assert marks == instants
            drawn = [
                (next(row.all(kind="base")).text.split()[0], row.count("rect", kind="log"))
                for row in card.all("tr", kind="group")
            ]
            files = db.query(f"SHOW FILES {table}").to_pylist()
            assert drawn == [(it["base_file"], it["log_files"]) for it in files]
    assert page.count("rect", kind="log") > 4
    assert page.count("g", kind="compaction") == 2
    panels = {it.attributes["id"]: it for it in next(page.all("aside")).children}
    assert "6 file groups" in panels["workers"].text
    assert ["default.zones" in it.text for it in panels["locks"].all("li")] == [True]
    assert ["succeeded" in it.text for it in panels["compactions"].all("li")] == [True, True]
    assert os.path.getsize(picture) > 20_000
    links = [it.attributes.get(name) for it in page.all() for name in ("href", "src")]
    assert all(it.startswith(("/", "data:")) and "//" not in it for it in links if it)


def test_names_and_values_stay_text(server, name, browse):
    quoted, partition = HOSTILE.replace("'", "''"), '"><img src=x onerror=alert(1)>'
    with connect(server) as db:
        db.execute(
            f"CREATE TABLE {name} (id BIGINT COMMENT '{quoted}', p STRING) COMMENT '{quoted}' "
            "PARTITIONED BY (p) TBLPROPERTIES (primaryKey = 'id', "
            "'hoodie.datasource.write.partitionpath.urlencode' = 'false')"
        )
        db.upsert(name, pa.table({"id": [1], "p": [partition]}))
        db.execute(f"LOCK TABLE {name} PARTITION (p = '{partition}') SHARED")
        page = browse(f"{server.http_url}/tables/default/{name}")
    assert page.text.count(HOSTILE) == 2
    assert next(page.all("td", kind="partition")).attributes["title"] == f"p={partition}"
    assert partition in next(page.all(id="locks")).text
    missing = browse(f"{server.http_url}/tables/default/%3C%2Ftitle%3E%3Cimg%20src=x%3E")
    assert "</title><img src=x>" in next(missing.all(kind="failure")).text
    assert [it.count(tag) for it in (page, missing) for tag in ("img", "script")] == [0] * 4


def test_pages_are_bounded_and_read_only(deployment, name):
    def get(path):
        status, text = deployment.http_get(path)
        return status, Document(text).open[0]

    with connect(deployment) as db:
        db.execute(f"CREATE TABLE {name} (id BIGINT, p BIGINT) PARTITIONED BY (p) {MOR}")
        db.upsert(name, pa.table({"id": range(110), "p": range(110)}))
        for _ in range(30):
            db.upsert(name, pa.table({"id": [0], "p": [0]}))
    path = f"/tables/default/{name}"
    pages = [get(f"{path}?page={it}")[1] for it in (1, 2, 10**15)]
    assert [it.count("tr", kind="group") for it in pages] == [100, 10, 10]
    assert pages[0].count("rect", kind="log") == 24
    assert "7 older logs" in pages[0].text
    statuses = [
        get(it)[0] for it in ("/", f"{path}?page=0", "/tables/default/none", "/console.css")
    ]
    assert statuses == [200, 400, 404, 200]
    assert deployment.front.http_get("/", method="POST")[0] in (401, 405)
