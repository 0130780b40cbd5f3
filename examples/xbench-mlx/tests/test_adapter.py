import xbench


def test_it_conforms():
    found = xbench.check_adapter("mlx")
    assert found.passed, str(found)


def test_it_trains_a_network():
    rows = xbench.run("cifar10", "mlx", batch=4, quick=True).rows
    assert {(row["phase"], row["status"]) for row in rows} == {
        ("forward", "ok"),
        ("backward", "ok"),
        ("step", "ok"),
    }
