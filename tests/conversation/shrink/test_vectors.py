import math

import numpy as np
import pytest

from ctxwire import InvalidConfig
from ctxwire.conversation.shrink.vectors import check_vectors, compare


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (None, "lists of numbers"),
        ([1.0, 2.0], "lists of numbers"),
        ([["a"], ["b"]], "lists of numbers"),
        ([[1, 0], [1]], "of one length"),
        ([[], []], "of one length"),
        ([[1, 0]], "1 vectors for 2 texts"),
        ([[1, 0], [math.nan, 1]], "finite numbers"),
        ([[1, 0], [math.inf, 1]], "finite numbers"),
        ([[1, 0], [1e39, 1]], "finite numbers"),
    ],
)
@pytest.mark.parametrize("allow_zero", [False, True])
def test_an_unusable_answer_is_refused_with_its_cause(answer, cause, allow_zero):
    with pytest.raises(InvalidConfig, match=cause):
        check_vectors(answer, 2, allow_zero=allow_zero)


def test_a_vector_of_zeros_passes_only_where_it_is_allowed():
    check_vectors([[0, 0]], 1, allow_zero=True)
    with pytest.raises(InvalidConfig, match="zeros"):
        check_vectors([[0, 0]], 1)


@pytest.mark.parametrize("as_answer", [list, np.array])
def test_passages_are_the_same_if_their_direction_and_their_numbers_are(as_answer):
    passages = ["2 days late", "a refund", "late by 2 days", "3 days late"]
    similarity, same_as = compare(passages, as_answer([[1, 0], [2, 0], [0, 1], [5, 0], [2, 0]]))
    assert similarity == pytest.approx((1, 0, 1, 1))
    assert same_as == (0, 1, 0, 3)
