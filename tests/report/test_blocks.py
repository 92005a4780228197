"""The blocks that pages are made of."""

from stanflow.report.pages import html
from stanflow.report.pages.blocks import Diff, Link, Table


def test_a_diff_holds_the_changed_lines_among_their_neighbours():
    before = [f"line {k}" for k in range(1, 21)]
    after = [*before[:2], "new", *before[2:14], "changed", *before[15:]]
    first, second = Diff("\n".join(before), "\r\n".join(after)).hunks
    assert [line.number for line in first] == [1, 2, 3, 4, 5]
    assert [line for line in first + second if line.change != "kept"] == [
        ("added", 3, "new"),
        ("removed", 15, "line 15"),
        ("added", 16, "changed"),
    ]
    assert "The programs are the same." in html.render("", [Diff("a\n", "a ")])


def test_links_and_diffs_keep_text_as_text():
    link = Link("<b>", 'a"b.html')
    page = html.render("", [link, Table(["fit"], [[link]]), Diff("real<lower=0> a;", "real a;")])
    assert page.count('<a href="a&#34;b.html">&lt;b&gt;</a>') == 2
    assert "real&lt;lower=0&gt; a;" in page
