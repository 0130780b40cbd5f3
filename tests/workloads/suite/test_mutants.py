from benchmarks.mutation import trials


def test_a_sample_of_random_faults_is_caught():
    found = list(trials(25, seed=0))
    assert [mutant for mutant, caught in found if not caught] == []
    assert len({mutant.fault for mutant, _ in found}) > 5
    assert {mutant.site for mutant, _ in found} >= {"output", "gradient"}
