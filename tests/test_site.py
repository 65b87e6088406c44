"""The built site. Run `nbdev-docs` first, then `pytest -m book`."""

import base64
import json
import re
import shutil
from contextlib import contextmanager
from functools import cache, partial
from html.parser import HTMLParser
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import unquote, urlsplit

import pytest
from notebooks import NBS, NOTEBOOKS, ROOT, cells, directive, shown, title

from tools import markup, reference

pytestmark = pytest.mark.book

SITE = ROOT / "_docs"
PHONE = {"width": 390, "height": 844}
PAGES = {
    title(path): SITE / (re.sub(r"\b\d+_", "", title(path)) + ".html")  # nbdev drops the numbers
    for path in NOTEBOOKS
}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.links, self.ids, self.classes = [], set(), set()
        self.code, self.in_code, self.alts = [], False, []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        self.links += [attrs[name] for name in ("href", "src") if attrs.get(name)]
        self.ids.add(attrs.get("id"))
        classes = (attrs.get("class") or "").split()
        self.classes.update(classes)
        if tag == "img":
            self.alts.append(attrs.get("alt"))
        if "cell-code" in classes:
            self.code.append("")
            self.in_code = True

    def handle_data(self, data):
        if self.in_code:
            self.code[-1] += data

    def handle_endtag(self, tag):
        self.in_code &= tag != "pre"


read = cache(Page)


def internal_links(path):
    """Each link that stays on the site, as (its text, the file, the anchor)."""
    for link in read(path).links:
        url = urlsplit(link)
        if not url.scheme and not url.netloc:
            file = (path.parent / unquote(url.path)).resolve() if url.path else path
            yield link, file / "index.html" if file.is_dir() else file, unquote(url.fragment)


def broken_links(path):
    # Quarto turns a link to a notebook that it renders into a link to the page.
    return [
        link
        for link, file, anchor in internal_links(path)
        if not file.is_file()
        or file.suffix == ".ipynb"
        or (anchor and anchor not in read(file).ids)
    ]


@pytest.mark.parametrize("name", PAGES)
def test_page_has_no_broken_link_and_no_error(name):
    assert broken_links(PAGES[name]) == []
    assert not read(PAGES[name]).classes & {"cell-output-error", "quarto-unresolved-ref"}


@pytest.mark.parametrize("name", PAGES)
def test_page_shows_all_its_code_and_offers_its_notebook(name):
    path, page = NBS / f"{name}.ipynb", read(PAGES[name])
    if not any(directive(cell, "echo: false") for cell in cells(path)):  # No chapter may have one.
        assert [code.strip() for code in page.code] == shown(path)
    (link,) = (link for link in page.links if link.startswith("data:application/x-ipynb"))
    offered = json.loads(base64.b64decode(link.partition(",")[2]))["cells"]
    assert ["".join(c["source"]) for c in offered] == [c["source"] for c in cells(path, None)]
    assert f"jupyter lab nbs/{name}.ipynb" in PAGES[name].read_text(encoding="utf-8")
    for caption in filter(None, (markup.CAPTION.match(c["source"]) for c in cells(path, None))):
        assert f"figure-{caption[1].replace('.', '-')}" in page.ids and all(page.alts)


def test_every_page_is_reached_from_the_first():
    assert set(PAGES.values()) <= {file for _, file, _ in internal_links(PAGES["index"])}


def test_broken_links_are_found(tmp_path):
    links = ["#here", "a.html#here", "#gone", "gone.html"]
    (tmp_path / "a.html").write_text("".join(f'<a id="here" href="{x}"></a>' for x in links))
    assert broken_links(tmp_path / "a.html") == ["#gone", "gone.html"]


# KaTeX draws an unknown command in red and marks no error, so each formula is parsed again,
# strictly. TeX that never became a formula is sought in the text that is not code.
INSPECT = r"""async () => {
    document.querySelectorAll("main details").forEach(x => x.open = true);
    document.body.offsetWidth;  // Laying out what was folded may call for another font.
    await document.fonts.ready;
    await new Promise(done => setTimeout(() => requestAnimationFrame(done)));
    const found = [], width = document.documentElement.clientWidth;
    if (document.documentElement.scrollWidth > width) found.push("overflow: the page is too wide");
    const scrolls = x =>
        x && (/auto|scroll/.test(getComputedStyle(x).overflowX) || scrolls(x.parentElement));
    for (const x of document.querySelectorAll("main :is(table, img, pre, p, .katex-base)"))
        if (x.getBoundingClientRect().right > width && !scrolls(x.parentElement))
            found.push(`overflow: ${x.textContent.slice(0, 60)}`);
    for (const box of document.querySelectorAll(".katex-display")) {
        const tex = box.querySelector("annotation").textContent;
        if (box.scrollWidth > box.clientWidth + 2) found.push(`cut off: ${tex}`);
        const tag = box.querySelector(".katex-tag > :last-child")?.getBoundingClientRect();
        const under = part => {
            const {right, top, bottom} = part.getBoundingClientRect();
            const middle = (tag.top + tag.bottom) / 2;
            return right > tag.left && top < middle && middle < bottom;
        };
        if (tag && [...box.querySelectorAll(".katex-base")].some(under))
            found.push(`overprinted: ${tex}`);
    }
    for (const x of document.querySelectorAll("main code"))
        if (/[“”‘’]/.test(x.textContent) && !x.closest("pre"))
            found.push(`curly quotes: ${x.textContent}`);
    for (const x of document.querySelectorAll("section:has(> div .signature) td"))
        if (/[“”]/.test(x.textContent) && !x.closest(".cell"))
            found.push(`curly quotes: ${x.textContent}`);
    for (const formula of document.querySelectorAll("span.math")) {
        const tex = formula.querySelector(".katex annotation")?.textContent;
        try {
            if (tex === undefined) throw formula.textContent;
            katex.renderToString(tex, {displayMode: formula.matches(".display")});
            const font = getComputedStyle(formula.querySelector(".katex")).fontFamily;
            if (!font.includes("KaTeX")) throw `${tex} is set in ${font}`;
        } catch (error) {
            found.push(`not rendered: ${error}`);
        }
    }
    const prose = document.body.cloneNode(true);
    prose.querySelectorAll("span.math, pre, code, script, style").forEach(x => x.remove());
    const raw = prose.textContent.match(/\$\$|\$[^\s\d$][^$\n]*\$|\\[a-zA-Z]{2,}/g) ?? [];
    return [...found, ...raw.map(tex => `raw TeX: ${tex}`)];
}"""


class Files(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def served(folder):
    """The address of a folder, below the server's root as on a host of many projects."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=folder.parent)) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/{folder.name}/"
        finally:
            server.shutdown()


@contextmanager
def phone(browser, folder):
    """Gives what goes wrong when a page is opened on a phone that can reach only its folder."""
    found = []

    def refuse(route):
        found.append(f"left the site: {route.request.url}")
        route.abort()

    def listen(message):
        if message.type == "error":
            found.append(f"console: {message.text} {message.location['url']}")

    def visit(path):
        found.clear()
        page.goto(address + path.relative_to(folder).as_posix())
        return page.evaluate(INSPECT) + found

    with served(folder) as address, browser.new_page(viewport=PHONE) as page:
        page.route(re.compile(f"^(?!{re.escape(address)})"), refuse)
        page.on("console", listen)
        page.on("pageerror", lambda error: found.append(f"script: {error}"))
        yield visit


def faults(browser, folder, path):
    with phone(browser, folder) as visit:
        return visit(path)


@pytest.fixture(scope="module")
def visit(browser):
    with phone(browser, SITE) as visit:
        yield visit


@pytest.mark.parametrize("name", PAGES)
def test_page_fits_a_phone_and_needs_no_network(visit, name):
    assert visit(PAGES[name]) == []


@pytest.fixture
def page(browser):
    """The chapter on criteria, on a wide screen."""
    with served(SITE) as address, browser.new_page() as page:
        page.goto(address + "criteria.html")
        yield page


def test_a_solution_is_hidden_and_opens_by_keyboard(page):
    solution = page.locator("details.solution:has(.cell)").first
    assert solution.locator(":is(p, pre):visible").count() == 0
    solution.locator("summary").first.press("Enter")
    assert solution.locator(".cell").first.is_visible()


def test_a_search_for_a_name_finds_its_entry_first(page):
    names = sorted(reference.entries())
    first = """async names => {
        const fuse = new Fuse([]), found = [];
        for (const name of names) found.push((await fuse.search(name))[0].item.href.split("#")[1]);
        return found;
    }"""
    assert page.evaluate(first, names) == names
    for query, name in [
        ("posterior", "posterior"),
        ("sl.bic", "bic"),
        ("why_not", "Selection.why_not"),
    ]:
        page.locator("#quarto-search button").first.click()
        page.locator(".aa-Input").fill(query)
        page.locator(".aa-Item a").first.click()
        page.wait_for_url(re.compile(rf"/api/\w+\.html.*#{name}$"))


@pytest.fixture
def chapter(tmp_path):
    """A copy of a chapter with what it loads, to be damaged."""
    source = PAGES[min(PAGES)]
    for folder in ["katex", "site_libs", f"{min(PAGES)}_files"]:
        shutil.copytree(SITE / folder, tmp_path / folder)
    shutil.copy(SITE / "search.json", tmp_path)
    return shutil.copy(source, tmp_path / source.name)


OVERPRINTED = r"""<style>.katex-tag { position: absolute !important; top: 0 }</style>
<span class="math display">\sqrt{xxxxxxxxxxxxxxxxxxxxxxxxxx} \tag{1.1}</span>"""


@pytest.mark.parametrize(
    "html, fault",
    [
        ("", None),
        (r'<span class="math inline">\frac{1</span>', "not rendered"),
        (r'<span class="math inline">\unknown</span>', "not rendered"),
        ('<div style="width: 500px">wide</div>', "overflow"),
        ('<span class="math display">\\sqrt{' + "x" * 60 + "}</span>", "cut off"),
        (OVERPRINTED, "overprinted"),
        ("<p><code>f(“a”)</code></p>", "curly quotes"),
        ("<p>$x^2$</p>", "raw TeX"),
        (r"<p>\beta</p>", "raw TeX"),
        ('<script src="/beside.js"></script>', "left the site"),
        ("<script>console.error('x')</script>", "console"),
        ("<script>missing()</script>", "script"),
    ],
)
def test_faults_in_a_page_are_found(browser, chapter, html, fault):
    text = chapter.read_text(encoding="utf-8")
    chapter.write_text(text.replace("</main>", f"{html}</main>"), encoding="utf-8")
    kinds = [found.split(":")[0] for found in faults(browser, chapter.parent, chapter)]
    assert fault in kinds if fault else kinds == []


@pytest.mark.parametrize(
    "file, fault",
    [
        ("katex.min.js", "not rendered"),
        ("katex.min.css", "not rendered"),
        ("fonts/KaTeX_Math-Italic.woff2", "console"),
    ],
)
def test_a_missing_part_of_katex_is_found(browser, chapter, file, fault):
    (chapter.parent / "katex" / file).unlink()
    assert any(found.startswith(fault) for found in faults(browser, chapter.parent, chapter))
