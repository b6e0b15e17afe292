"""`tlc explain`: its data, its page in a browser, and the line information that they rest on."""

import html
import json
import os
import re
import subprocess
from pathlib import Path
from typing import Any

import pytest

from tests.tools.command import COPY, ROOT, tlc

MARKUP = "</script><img src=x onerror=document.title='run'><!--<script>"

# Each access has a line of its own, which says what it costs.
BANKS_FILE = """#include <tl/dsl.h>
using namespace tl;
// MARKUP
Program banks(Parameters&) {
  Kernel k("MARKUP");
  auto X = k.input("x", f32, {128, 32});
  auto P = k.input("p", i32, {128, 2});
  auto Y = k.output("y", f32, {128, 8});
  const Expr stride = k.scalar("stride", i32, 1);
  k.grid(1, {.threads = 128});
  auto plain = alloc_shared(f32, {128, 32}, "MARKUP");
  auto swizzled = alloc_shared(f32, {128, 32});
  auto wide = alloc_fragment(f32, {128}, "MARKUP");
  annotate_layout(plain, make_linear_layout(plain));
  copy(X, plain);
  copy(X, swizzled);
  for (const Expr i : parallel(128)) Y(i, 0) = plain(i / 32, i % 32);  // ways: 1
  for (const Expr i : parallel(128)) Y(i, 1) = plain(i, 0);  // ways: 32
  for (const Expr i : parallel(128)) Y(i, 2) = plain(i / 16, i % 16 * 2);  // ways: 2
  for (const Expr i : parallel(128)) Y(i, 3) = plain(i / 16, 5);  // ways: 2
  for (const Expr i : parallel(128)) Y(i, 4) = swizzled(i, 0);  // ways: 4
  for (const Expr i : parallel(128)) Y(i, 5) = plain(P(i, 0), 0);  // ways: null
  for (const Expr i : parallel(128)) Y(i, 6) = plain(i * stride, 0);  // ways: null
  for (const Expr i : parallel(128)) wide(i) = plain(stride, i % 32);  // ways: 1
  for (const Expr i : parallel(128)) Y(i, 7) = wide(i);
  return k.finish();
}
TL_PROGRAM(banks, "has bank conflicts", banks);
""".replace("MARKUP", MARKUP)

Explanation = dict[str, Any]


def explain(*words: str) -> Explanation:
    explanation: Explanation = json.loads(tlc("explain", *words, "--json", "-o", "page.html"))
    return explanation


def line_of(file: str, text: str) -> int:
    (line,) = (n for n, line in enumerate((ROOT / file).read_text().splitlines(), 1) if text in line)
    return line


def place_of(explanation: Explanation, text: str) -> list[int]:
    (place,) = (
        [index, number]
        for index, file in enumerate(explanation["files"])
        for number, line in enumerate(file["lines"], 1)
        if text in line
    )
    return place


def code_at(explanation: Explanation, form: str, place: list[int]) -> str:
    lines = explanation["listings"][form]
    return "\n".join(line["text"] for line in lines if place in [line["at"], *line.get("parts", [])])


def in_browser(script: str) -> Any:
    """What the script returns once page.html has drawn itself, which it must do without an error."""
    probe = f"""<script>
      const all = (selector, root = document) => [...root.querySelectorAll(selector)];
      const texts = (selector, root) => all(selector, root).map((element) => element.textContent);
      document.body.textContent = JSON.stringify((() => {{ {script} }})());
    </script>"""
    Path("probe.html").write_text(Path("page.html").read_text() + probe)
    options = ["--headless", "--no-sandbox", "--disable-gpu", "--enable-logging=stderr", "--dump-dom"]
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    done = subprocess.run(
        ["chromium", *options, *offline, "--user-data-dir=profile", Path("probe.html").absolute().as_uri()],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert ":CONSOLE" not in done.stderr, done.stderr
    return json.loads(html.unescape(done.stdout.partition("<body>")[2].partition("</body>")[0]))


def test_attention() -> None:
    explanation = explain("attention")
    first, second, exponent = (
        place_of(explanation, text) for text in ["gemm(q(", "gemm(p, ", "softmax.weigh("]
    )
    for form, mark in [
        ("tile", "tl.gemm"),
        ("scheduled", "by wgmma"),
        ("cuda", "wgmma_m64"),
        ("ptx", "wgmma.mma"),
    ]:
        assert mark in code_at(explanation, form, first)
        assert mark not in code_at(explanation, form, exponent)
    assert re.search("ex2|exp2", code_at(explanation, "cuda", exponent))
    loads = [choice["at"] for choice in explanation["kernels"][0]["choices"] if choice["unit"] == "TMA"]
    assert ["cp.async.bulk.tensor" in code_at(explanation, "ptx", load) for load in loads] == [True] * 4
    cuda = [entry["text"] for entry in explanation["listings"]["cuda"]]
    assert cuda == tlc("compile", "attention", "--emit", "cuda").splitlines()

    page = in_browser(f"""
      document.querySelector("[data-form=ptx]").click();
      all("#code .bar button")[{exponent[0]}].click();
      all("#source .line")[{exponent[1] - 1}].click();
      const ptx = texts("#listing .selected");
      all("#listing .line").find((line) => line.textContent.includes("wgmma.mma_async")).click();
      const card = (section, name) =>
        all(`#${{section}} .card`).find((card) => texts("b", card).includes(name));
      const cells = (root) => all("tr", root).slice(1).map((row) => texts("td", row));
      const window = () => cells(card("fragments", "scores").querySelector(".cells"));
      const corner = window();
      const canvas = card("fragments", "scores").querySelector("canvas");
      const {{ right, bottom }} = canvas.getBoundingClientRect();
      canvas.dispatchEvent(new MouseEvent("click", {{ clientX: right - 2, clientY: bottom - 2 }}));
      return {{
        ptx, corner, far: window(), source: texts("#source .selected .number"),
        banks: all(".cells", card("tiles", "k_tile")).map(cells),
        turns: texts(".readout b", card("tiles", "k_tile")),
        products: all("#pipeline [data-group=wgmma]").map((row) =>
          [texts(".stage", row)[0], all(".span", row).map((bar) => bar.dataset.iteration)]),
        overlaps: texts("#pipeline li"), memory: texts("#memory .tile .heading"),
      }};""")
    assert any("ex2.approx" in line for line in page["ptx"])
    assert page["source"] == [str(first[1])]

    def owner(row: int, column: int) -> str:
        """In wgmma's accumulator, as the PTX manual lays it out."""
        thread = row // 16 * 32 + row % 8 * 4 + column % 8 // 2
        return f"t{thread}\nr{column // 8 * 4 + row % 16 // 8 * 2 + column % 2}"

    assert page["corner"] == [[owner(row, column) for column in range(24)] for row in range(16)]
    assert page["far"] == [[owner(row, column) for column in range(104, 128)] for row in range(112, 128)]
    assert page["banks"][0] == [[str((piece % 8 ^ row) * 4) for piece in range(16)] for row in range(8)]
    assert page["turns"] == ["1 turn", "8 turns"]
    assert page["products"] == [["0", ["n", "n+1", "n+2"]], ["1", ["n\u22121", "n", "n+1"]]]
    assert f"{second[1]} is 1 iteration behind" in page["overlaps"][1]
    assert page["overlaps"][1].count(", ") > page["overlaps"][0].count(", ")
    assert sorted(page["memory"]) == ["acc_staging", "k_tile", "q_tile", "v_tile"]


def test_retention_summary_and_remarks() -> None:
    summary = tlc("explain", "retention")
    assert re.search(r"\.cpp:\d+: remark: warpgroups do not take turns", summary)
    assert "TMA: loads from k into k_tile, a ring of 2 slots, multicast" in summary
    assert os.listdir() == ["retention.explain.html"]
    os.rename("retention.explain.html", "page.html")
    remarks, selected, resources = in_browser("""
      all("#remarks tr").find((row) => row.textContent.includes("take turns")).querySelector("a").click();
      return [texts("#remarks tr"), texts("#source .selected")[0], all("[src], link").length];""")
    assert len(remarks) == summary.count("remark: ")
    assert "pipelined(" in selected
    assert resources == 0


def test_why_tma_and_wgmma_are_not_used() -> None:
    summary = tlc("explain", str(ROOT / "docs/examples/matmul_relu.cpp"), "-DK=4098")
    assert re.search(r"matmul_relu\.cpp:\d+: remark: this load does not use TMA: ", summary)
    assert "cp.async: loads from a" in summary
    assert "mma.sync: multiplies" in tlc("explain", "gemm", "-Dwgmma=false")


def test_bank_conflicts_and_users_text() -> None:
    folder = Path('a "b" \\ é <i>\'')
    folder.mkdir()
    (folder / "<b>.cpp").write_bytes(BANKS_FILE.replace("\n", "\r\n").encode("utf-8-sig") + b"// \xff")
    explanation = explain(f"{folder}/<b>.cpp")
    (kernel,) = explanation["kernels"]
    counted = {
        access["at"][1]: access["ways"]
        for tile in kernel["shared"]["tiles"]
        for access in tile["accesses"]
        if access["by"].startswith("ld.shared")
    }
    lines = BANKS_FILE.splitlines()
    expected = {n: json.loads(line.split("ways: ")[1]) for n, line in enumerate(lines, 1) if "ways: " in line}
    assert counted == expected
    assert all("ld.shared" in code_at(explanation, "ptx", [0, line]) for line in expected)

    page = in_browser("""return {
      title: document.title, heading: texts("h1"), markup: all("img").length,
      files: texts("#code .bar button")[0], remarks: texts("#remarks tr"),
      source: all("#source .line").map((line) => line.lastChild.nodeValue ?? ""),
      names: [texts("#tiles b"), texts("#fragments b")] };""")
    assert page["source"] == [*lines, "// \ufffd"]
    assert (page["title"], page["heading"], page["markup"]) == (f"{MARKUP}: tlc explain", [MARKUP], 0)
    assert page["files"] == "<b>.cpp"
    assert all(MARKUP in names for names in page["names"])
    assert any(f"32-way bank conflict in {MARKUP}" in remark for remark in page["remarks"])


def test_tile_ir_is_its_own_source_and_other_files_stay_unread() -> None:
    Path("notes.txt").write_text("private")
    with open("huge.cpp", "wb") as file:
        file.truncate(2**33)
    lines = COPY.replace("TYPE", "f32").splitlines()
    for line, place in [
        (1, '"notes.txt":1'),
        (2, '"gone.cpp":0'),
        (3, '"huge.cpp":1'),
        (9, '"gone.cpp":4000000000'),
    ]:
        lines[line] += f" loc({place}:1)"
    Path("copy.mlir").write_text("\n".join(lines))
    files = {file["name"]: file for file in explain("copy.mlir")["files"]}
    assert files["copy.mlir"]["lines"] == lines
    assert "not that of a C++ or MLIR file" in files["notes.txt"]["problem"]
    assert "No such file" in files["gone.cpp"]["problem"]
    assert "limit of 2 MiB" in files["huge.cpp"]["problem"]
    assert "no pipelined loop" in in_browser('return texts("#pipeline")[0];')


def test_page_never_replaces_a_source_file() -> None:
    assert "name a .html file" in tlc("explain", "gemm", "-o", "mine.cpp", status=2)
    assert not os.listdir()


@pytest.mark.parametrize("form", ["ptx", "cubin"])
def test_line_information_points_at_the_statement(form: str) -> None:
    file = "docs/examples/matmul_relu.cpp"
    product = line_of(file, "gemm(a, b")
    tlc("compile", str(ROOT / file), "--emit", form, "-o", "code")
    if form == "cubin":
        table = subprocess.run(
            ["readelf", "--debug-dump=decodedline", "code"], capture_output=True, text=True
        )
        assert re.search(rf"^matmul_relu\.cpp +{product} ", table.stdout, re.MULTILINE)
        return
    ptx = Path("code").read_text()
    (number,) = re.findall(rf'\.file\t(\d+) "{re.escape(str(ROOT / file))}"', ptx)
    assert re.search(rf"inlined_at {number} {product} \d+\n.*\n.*wgmma\.mma_async", ptx)
