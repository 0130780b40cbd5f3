import json
from dataclasses import replace

from tests.lowering.building import layer_case, network_case
from xbench.graph.phase import Phase
from xbench.lowering.case import Case
from xbench.ops import BUILTIN_OPS


def dense(phase=Phase.FORWARD):
    return layer_case(phase, op="dense", input=[3], units=4)


def test_each_gradient_of_a_product_costs_as_much_as_forward():
    phases = (Phase.FORWARD, Phase.BACKWARD_INPUT, Phase.BACKWARD_WEIGHTS, Phase.BACKWARD)
    assert [dense(phase).flops for phase in phases] == [48, 48, 48, 96]


def test_bytes_count_the_input_the_weights_and_the_output():
    assert dense().bytes == 4 * (2 * 3 + 4 * 3 + 4 + 2 * 4)


def test_the_key_follows_what_is_computed_and_not_the_names():
    def case(name, units=4):
        return network_case([{"op": "dense", "name": name, "units": units}], [3])

    assert case("a").key == case("b").key
    others = [case("a", units=5), replace(case("a"), dtype="float64"), dense(Phase.BACKWARD)]
    assert len({one.key for one in [case("a"), *others]}) == 4


def test_a_case_survives_json():
    case = replace(dense(Phase.BACKWARD), seed=3, dtype="float16")
    assert Case.decode(json.loads(json.dumps(case.encode())), BUILTIN_OPS) == case
