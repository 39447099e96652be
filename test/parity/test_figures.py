"""The figures by which the benchmark compares lathe with PyTorch, from steps whose rates are known."""

import pytest

from harness.figures import Step, rates


def step(tokens: int, seconds: float, peak: float) -> Step:
    flops = 1e6 * tokens
    return {
        "tokens": tokens,
        "tokens_per_second": tokens / seconds,
        "flops": flops,
        "executed_flops": flops,
        "mfu": flops / seconds / peak,
    }


def test_the_peak_is_the_one_that_a_run_ends_with() -> None:
    figures = rates([step(100, 4, peak=5e7), step(100, 2, peak=5e7), step(100, 1, peak=2e8)])
    assert figures["peak_flops"] == pytest.approx(2e8)


def test_steps_of_one_size_give_their_median_and_others_their_total() -> None:
    even = [step(100, seconds, peak=1e9) for seconds in (1, 2, 10)]
    assert rates(even)["tokens_per_second"] == pytest.approx(50)
    assert rates([*even, step(350, 13, peak=1e9)])["tokens_per_second"] == pytest.approx(25)
