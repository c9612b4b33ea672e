"""A quick draw. `make chaos` runs 2,000 programs."""

import pytest

from tests.workflows.simulation.property import disagreement


@pytest.mark.parametrize("first", range(0, 60, 10))
async def test_a_disturbed_run_takes_the_same_steps_to_the_same_result(first):
    for seed in range(first, first + 10):
        found = await disagreement(seed)
        assert found is None, found
