"""Code, settings, diffs, searches and listings keep their shape."""

import ast
import difflib
import re
import subprocess
import textwrap
import tomllib
from pathlib import Path

import pytest
import yaml

from tests.compression.support import computed, short

MODULE = Path(textwrap.__file__).read_text()
NUMBERINGS = ["{1}", "{:6}\t{}", "{:6}→{}", "{}: {}", "{:>4} | {}"]


def numbered(text, numbering):
    return [numbering.format(number, line) for number, line in enumerate(text.splitlines(), 1)]


def kept_lines(text):
    return [line for line in text.splitlines()[:-1] if not line.startswith(("…", "computed: "))]


@pytest.mark.parametrize("numbering", NUMBERINGS)
@pytest.mark.parametrize("name", ["_munge_whitespace", "_fix_sentence_endings", "shorten"])
def test_a_function_that_is_named_comes_whole(numbering, name):
    [function] = [node for node in ast.walk(ast.parse(MODULE)) if getattr(node, "name", "") == name]
    lines = numbered(MODULE, numbering)
    text = short("\n".join(lines), f"Show me {name}", 400)
    assert "\n".join(lines[function.lineno - 1 : function.end_lineno]) in text
    assert ("class TextWrapper:" in text) or name == "shorten"


def test_each_gap_in_code_gives_the_number_of_the_next_line():
    text = short(MODULE, "How are tabs expanded?", 500)
    gaps = re.findall(r"^… \[line (\d+)\]\n(.*)", text, re.MULTILINE)
    assert gaps
    assert all(MODULE.splitlines()[int(number) - 1] == line for number, line in gaps)
    assert f"[{len(MODULE.splitlines()) - len(kept_lines(text))} of {len(MODULE.splitlines())} lines omitted]" in text


@pytest.mark.parametrize(
    "form",
    [
        "/** A step. */\nstatic int\nstep{n}(int a,\n  int b)\n{{\n#ifdef FAST\n    a++;\n#endif\n    return a;\n}}",
        "func (s *Shop) step{n}(a int) int {{\n\tif a > {n} {{\n\t\treturn 0\n\t}} else {{\n\t\treturn a\n\t}}\n}}",
        "export const step{n} = async (a) => {{\n  const b = await load(a);\n  return b;\n}};",
        '@cached\ndef step{n}(\n    a,\n):\n    return run("""\nselect {n}\n""")',
        "def step{n}(a)\n  b = load(a)\n  return b\nend",
    ],
    ids=["C", "Go", "JavaScript", "Python", "Ruby"],
)
def test_a_block_is_whole_in_any_language(form):
    assert form.format(n=41) in short("\n\n".join(form.format(n=n) for n in range(90)), "Show me step41", 110)


def test_quotes_within_a_string_do_not_spoil_the_functions_after_it():
    form = 'def step{n}():\n    """Does it.\n\nAll of it.\n    """\n    return {n}'
    text = "\n\n".join(["""QUOTES = '\"\"\"'""", *(form.format(n=n) for n in range(90))])
    assert form.format(n=41) in short(text, "Show me step41", 60)


def test_a_line_under_an_else_comes_with_its_if():
    form = (
        "#if WIDE_{n}\n"
        + "#define FILLER 1\n" * 5
        + "#else\n"
        + "#define OTHER 2\n" * 5
        + "#define SIZE{n} 32\n#endif\n"
    )
    text = short("".join(form.format(n=n) for n in range(60)), "SIZE41", 50)
    assert re.search("#if WIDE_41\n[^#]*#else\n.*#define SIZE41 32", text, re.DOTALL)


@pytest.mark.parametrize("budget", range(40, 400, 45))
@pytest.mark.parametrize("ends", ["\n", "\r\n", "\r"])
def test_every_setting_stays_under_its_own_section(budget, ends):
    text = "".join(f'[services.s{n}]\nhost = "h{n}"\nport = {9000 + n}\n\n' for n in range(60))
    kept = tomllib.loads("\n".join(kept_lines(short(text.replace("\n", ends), "Which has port 9037?", budget))))
    assert kept["services"]["s37"]["port"] == 9037
    assert all(part.items() <= tomllib.loads(text)["services"][name].items() for name, part in kept["services"].items())


def test_a_table_of_an_array_comes_with_the_name_of_its_entry():
    text = "".join(f'[[job]]\nname = "j{n}"\n[job.limits]\nmemory = {n}00\n' for n in range(60))
    assert '[[job]]\nname = "j37"\n[job.limits]\nmemory = 3700' in short(text, "Who may use 3700?", 40)


def deployment(n):
    container = {"image": f"shop:{n}", "resources": {"limits": {"cpu": "1", "memory": f"{100 + n}Mi"}}}
    spec = {"replicas": 2, "template": {"spec": {"containers": [container]}}}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": f"shop-{n}"}, "spec": spec}


@pytest.mark.parametrize("write", [yaml.dump_all, lambda items: yaml.dump({"items": items})], ids=["documents", "list"])
@pytest.mark.parametrize("wanted", [0, 37])
def test_a_limit_stays_under_its_deployments_name(write, wanted):
    text = short(write([deployment(n) for n in range(60)]), f"What is the memory limit of shop-{wanted}?", 300)
    limits = re.findall(r"name: shop-(\d+)\n(?:(?!name: ).)*?memory: (\d+)", text, re.DOTALL)
    assert (str(wanted), str(100 + wanted)) in limits
    assert len(limits) == text.count("memory:")
    assert all(int(memory) == 100 + int(name) for name, memory in limits)


def test_settings_that_hold_a_script_are_still_settings():
    script = "hook: |\n  def before():\n    pass\n  def after():\n    pass\n"
    text = script + "".join(f"s{n}:\n  limits:\n    memory: {n}00\n" for n in range(60))
    assert "s37:\n  limits:\n    memory: 3700" in short(text, "Who may use 3700?", 40)


def test_a_paragraph_keeps_its_headings_and_a_comment_in_code_is_no_heading():
    parts = [f"## Tool {n}\n\n```sh\n# run it\ntool{n}\n```\n\n### Limits\n\nIt takes {n}00 jobs.\n" for n in range(60)]
    text = short("# Manual\n\n" + "\n".join(parts), "What takes 3700 jobs?", 40)
    assert text.startswith("# Manual")
    assert "## Tool 37\n…\n### Limits\n\nIt takes 3700 jobs." in text


def test_a_long_paragraph_is_shortened_by_whole_sentences():
    filler = "".join(f"Nothing happened on day {day}. " for day in range(100))
    text = f"# Diary\n\n## May\n\n{filler}\n\n## June\n\n{filler}Ines repaired the boiler. {filler}\n"
    assert re.search(r"## June\n.*Ines repaired the boiler\.", short(text, "Who repaired the boiler?", 90), re.DOTALL)


def revised(name):
    old = [f"Clause {n} of the {name} applies. It binds both parties.\n" for n in range(60)]
    new = [line.replace("binds", "frees") if n % 9 == 0 else line for n, line in enumerate(old)]
    if name == "lease":
        old[30] = "-- Pets are welcome. Nobody pays a deposit.\n"
    return old, new


NAMES = ["sale", "loan", "lease", "will", "trust", "bond"]


@pytest.fixture(params=["git", "difflib"])
def diff(request, tmp_path):
    if request.param == "difflib":
        return "".join(
            line for name in NAMES for line in difflib.unified_diff(*revised(name), f"a/{name}", f"b/{name}")
        )
    for name in NAMES:
        for side, lines in zip("ab", revised(name), strict=True):
            (tmp_path / side).mkdir(exist_ok=True)
            (tmp_path / side / name).write_text("".join(lines))
    command = ["git", "diff", "--no-index", "--no-prefix", "--no-color", "a", "b"]
    return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout


def test_a_removed_sentence_keeps_its_sign_its_hunk_and_its_file(diff):
    text = short(diff, "Is a deposit paid?", 90)
    assert re.search(r"b/lease\n(?:(?!b/).)*^@@ .*^--- Pets are welcome. Nobody pays a deposit.$", text, re.S | re.M)
    assert set(kept_lines(text)) <= set(diff.splitlines())


def test_a_changed_line_comes_with_what_it_became(diff):
    text = short(diff, "clause 18 of the trust", 110)
    assert "-Clause 18 of the trust applies. It binds both parties.\n+Clause 18 of the trust applies. It frees" in text


def test_a_question_about_a_whole_diff_gets_every_file(diff):
    [files] = computed(short(diff, "What changed?", 120))
    assert all(f"{name} (+{7 + (name == 'lease')} -{7 + (name == 'lease')})" in files for name in NAMES)


@pytest.fixture
def run(tmp_path):
    for n in range(12):
        folder = tmp_path / "src" / f"part{n}"
        folder.mkdir(parents=True)
        for name in ["views", "models", "forms", "admin", "tasks", *["billing"] * (n == 7)]:
            (folder / f"{name}.py").write_text(f"a = 1\nsend({n})\nb = 2\n" * 5 if name == "views" else "")
    (tmp_path / "src/part7/views.py").write_text("a = 1\nsend(urgent=True)\n")

    def run(command):
        return subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    return run


@pytest.mark.parametrize("options", ["-rn", "-rn -C1", "-r", "-rn --color=always"])
def test_a_search_names_every_file_and_keeps_its_lines(run, options):
    found = run(f"grep {options} send src")
    assert all(f"src/part{n}/views.py" in short(found, "Which files call send?", 120) for n in range(12))
    assert re.search(r"^src/part7/views.py:(2:)?send\(urgent=True\)$", short(found, "What is urgent?", 60), re.M)


def test_a_match_of_ripgrep_stays_under_its_file():
    found = "\n".join(
        f"src/f{n}.py\n" + "".join(f"{line}:send({n}{line})\n" for line in range(1, 6)) for n in range(60)
    )
    assert re.search(r"src/f37.py\n(?:[…\d].*\n)*4:send\(374\)", short(found, "374", 40))


@pytest.mark.parametrize("command", ["ls -R", "ls -lR", "find . -type f"])
def test_an_entry_stays_under_its_folder(run, command):
    assert re.search(r"src/part7(?:(?!src/).)*billing.py", short(run(command), "Where is billing?", 70), re.DOTALL)


def test_a_branch_of_a_tree_stays_under_its_folders():
    folders = [f"├── d{n}\n│   ├── in\n│   │   └── f{n}.py\n│   └── x.py\n" for n in range(60)]
    assert "├── d37\n│   ├── in\n│   │   └── f37.py" in short(".\n" + "".join(folders), "f37.py", 44)
