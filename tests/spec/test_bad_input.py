import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

import xbench
from tests.spec.test_language import summaries
from tests.support import DATA, written
from xbench import InputError


def network(*layers, top="", shape="[3, 8, 8]"):
    """The first layer is on line 5, if `top` is empty."""
    listed = "".join(f"      - {layer}\n" for layer in layers)
    return f"{top}benchmarks:\n  - name: net\n    input: {shape}\n    layers:\n{listed}"


BOMB = "a: &a0 [x, x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"b{i}: &a{i + 1} [{', '.join([f'*a{i}'] * 10)}]\n" for i in range(12)
)
BLOCK_BOMB = "blocks:\n  b0: [relu]\n" + "".join(
    f"  b{i + 1}: [{', '.join([f'b{i}'] * 10)}]\n" for i in range(12)
)
BLOCK = "blocks: {mlp: {args: {width: null}, layers: [{op: dense, units: $width}]}}\n"
DEEP = "blocks: {deep: {args: {n: null}, layers: [{op: relu, repeat: $n}]}}\n"

REFUSED = {
    "unknown op": (network("relu", "{op: conv2, name: c}"), ":6:", "layer 'c'", "mean 'conv2d'"),
    "another library's op": (network("linear"), ":5:", "did you mean 'dense'"),
    "unknown key": (network("{op: dense, name: d, unit: 3}"), ":5:", "'d'", "mean 'units'"),
    "unknown top key": ("bach: 3\n" + network("relu"), ":1:", "did you mean 'batch'"),
    "missing key": (network("dense"), ":5:", "'dense_1'", "units is missing"),
    "not a number": (network("{op: dense, units: many}"), ":5:", "units is 'many'"),
    "true for a number": (network("{op: dense, units: true}"), ":5:", "should be a number"),
    "sexagesimal": (network("{op: dense, units: 3:2}"), ":5:", "units is '3:2'"),
    "negative": (network("{op: dropout, rate: -1}"), ":5:", "greater than or equal to 0"),
    "not finite": (network("{op: layer_norm, eps: nan}"), ":5:", "eps"),
    "large kernel": (network("{op: conv2d, filters: 1, kernel: 9}"), ":5:", "larger than"),
    "wrong rank": (network("flatten", "{op: max_pool2d, kernel: 2}"), ":6:", "gets [192]"),
    "unequal shapes": (
        network("{op: dense, name: d, units: 2}", "{op: add, inputs: [input, d]}"),
        ":6:",
        "cannot add",
    ),
    "reshape": (network("{op: reshape, shape: [5]}"), ":5:", "192 values"),
    "heads": (network("{op: attention, heads: 3}", shape="[4, 8]"), ":5:", "must divide"),
    "repeated key": (network("{op: dense, units: 1, units: 2}"), ":5:", "'units' is repeated"),
    "repeated name": (network("{op: relu, name: a}", "{op: relu, name: a}"), ":6:", "repeated"),
    "reserved name": (network("{op: relu, name: loss}"), ":5:", "reserved"),
    "escape in a name": (network('{op: relu, name: "\\e[2J"}'), ":5:", "printable"),
    "cycle": (network("{op: relu, name: a, inputs: b}", "{op: relu, name: b}"), ":5:", "cycle"),
    "unused layer": (network("relu", "{op: tanh, inputs: input}"), ":5:", "never used"),
    "floats as ids": (network("relu", "{op: embedding, vocabulary: 3, features: 2}"), ":6:", "ids"),
    "unknown block": (network("{block: mpl}", top=BLOCK), ":6:", "did you mean 'mlp'"),
    "unknown argument": (network("{block: mlp, widht: 1}", top=BLOCK), ":6:", "mean 'width'"),
    "missing argument": (network("mlp", top=BLOCK), ":6:", "needs the argument width"),
    "second use of a block": (
        network("pool", "pool", top="blocks: {pool: [{op: max_pool2d, name: p, kernel: 5}]}\n"),
        ":1:",
        "layer 'pool_2/p'",
    ),
    "block cycle": (network("a", top="blocks: {a: [b], b: [a]}\n"), ":1:", "a -> b -> a"),
    "code as arithmetic": (
        network("{block: mlp, width: 2}", top=BLOCK.replace("$width", "$width**9")),
        ":1:",
        "cannot work out",
    ),
    "unequal shared weights": (
        network("{op: dense, name: a, units: 3}", "{op: dense, units: 3, share: a}"),
        ":6:",
        "equal shapes",
    ),
    "unknown swept layer": (
        network("relu") + "    sweep: {rlu_1.x: [1]}\n",
        ":6:",
        "mean 'relu_1'",
    ),
    "huge sweep": (network("relu") + "    sweep: {batch: 1..9000000}\n", ":6:", "9,000,000 points"),
    "sweep of depths": (
        network("{op: relu, name: r, repeat: 1}") + "    sweep: {r.repeat: 1..5000}\n",
        ":2:",
        "limit of 200,000 layers",
    ),
    "sweep of a block's depth": (
        network("{block: deep, name: d, n: 1}", top=DEEP) + "    sweep: {d.n: 1..5000}\n",
        ":3:",
        "limit of 200,000 layers",
    ),
    "huge repeat": (network("{repeat: 999, layers: [{op: relu, repeat: 999}]}"), ":5:", "limit"),
    "huge tensor": (network("relu", shape="[99999, 99999, 99999]"), ":3:", "limit"),
    "blocks of blocks": (network("b12", top=BLOCK_BOMB), "limit of 50,000 layers"),
    "aliases": (BOMB, "aliases expanded"),
    "nesting": ("a: " + "[" * 100_000, ":1:", "nested deeper"),
    "large file": ("#" * 5 * 2**20, "4 MiB"),
    "empty": ("# nothing\n", ":1:", "empty"),
    "binary": (b"\x89PNG\r\n\x1a\n\x00\x00", "binary"),
    "tabs": ("benchmarks:\n\t- name: a\n", ":2:", "not tabs"),
    "python tag": ("benchmarks: !!python/name:os.system\n", ":1:", "not allowed"),
    "not UTF-8": (network("{op: relu, name: é}").encode("latin-1"), ":5:", "UTF-8"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_mistake_is_named_with_its_place_and_fix(name, tmp_path):
    text, *phrases = REFUSED[name]
    path = written(tmp_path, text)
    with pytest.raises(InputError) as caught:
        xbench.load_suite(path)
    message = str(caught.value)
    assert message.startswith(str(path))
    assert "\n" not in message
    assert [phrase for phrase in phrases if phrase not in message] == []


@pytest.mark.parametrize(
    "text", ["i3x128", "i3x128,k96", "i3x0,k1x1", "i3x8,k2x3,b2,b3", "i3x4,k2x9"]
)
def test_a_malformed_shorthand_is_refused(text):
    with pytest.raises(InputError, match=f"^{text}: "):
        xbench.load_suite(text)


CLEAN = network(
    "{op: conv2d, name: 'no', filters: 128, kernel: 3, bias: false}",
    "{op: relu, name: 層 é}",
    "{op: layer_norm, name: '010', eps: 0.001}",
)
SAVED = {
    "BOM": codecs.BOM_UTF8 + CLEAN.encode(),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "Latin-1 comment": b"# caf\xe9\n" + CLEAN.encode(),
    "decomposed accent": CLEAN.replace("é", "e\u0301"),
    "no-break spaces": CLEAN.replace("  ", "\xa0\xa0"),
    "exponent": CLEAN.replace("0.001", "1e-3"),
    "bare names": CLEAN.replace("'", ""),
    "capitals": CLEAN.replace("conv2d", "Conv2D").replace("relu", "ReLU").replace("false", "False"),
    "quoted number": CLEAN.replace("128", '"128"'),
    "shape with x": CLEAN.replace("[3, 8, 8]", "3x8x8").replace("kernel: 3", "kernel: 3×3"),
    "merge key": CLEAN.replace("filters: 128", "<<: {filters: 128, kernel: 1}"),
    "Markdown fence": f"```yaml\n{CLEAN}```\n",
    "document marks": f"---\n{CLEAN}---\n",
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(name, tmp_path):
    from xbench.ops import BUILTIN_OPS
    from xbench.spec.resolve import resolve

    clean, saved = written(tmp_path, CLEAN, "clean.yaml"), written(tmp_path, SAVED[name])
    assert resolve(xbench.load_suite(saved), BUILTIN_OPS) == resolve(
        xbench.load_suite(clean), BUILTIN_OPS
    )
    assert [layer["name"] for layer in summaries(saved)[0]["layers"]] == ["no", "層 é", "010"]


WORDS = (DATA / "suite-v1.yaml").read_text().replace(",", " ,").replace("}", " }").split(" ")
PLACES = [index for index, word in enumerate(WORDS) if word.strip()]
JUNK = [
    "",
    "0",
    "-1",
    "1e99",
    "[]",
    "{}",
    "null",
    "true",
    "[[1]]",
    "{a: 1}",
    "$x",
    "x",
    "input",
    "*a",
]


@given(st.lists(st.sampled_from(PLACES), min_size=8, max_size=8), st.sampled_from(JUNK))
def test_a_damaged_suite_loads_or_is_refused(tmp_path_factory, places, junk):
    for place in places:
        ending = "\n" * WORDS[place].endswith("\n")
        text = " ".join([*WORDS[:place], junk + ending, *WORDS[place + 1 :]])
        path = written(tmp_path_factory.getbasetemp(), text)
        try:
            assert summaries(path)
        except InputError as error:
            assert str(error).startswith(f"{path}:")
